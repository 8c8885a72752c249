#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "runtime/arena.h"
#include "runtime/arithmetic.h"
#include "runtime/cache.h"
#include "runtime/pool.h"
#include "runtime/processors.h"

namespace fusile::runtime {
namespace {

namespace fs = std::filesystem;

/// The quota that is read from a file system that holds only these files.
int quota_with(const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("quota" + std::to_string(getpid()));
  for (const auto& [name, contents] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents << '\n';
  }
  const int quota = read_cpu_quota(root);
  fs::remove_all(root);
  return quota;
}

TEST(Arena, GivesDeadMemoryToTheNextBufferThatFits) {
  const std::vector<Lifetime> buffers{{0, 1, 1024}, {1, 3, 256}, {2, 2, 4096}, {2, 3, 512}};
  const ArenaLayout layout = lay_out(buffers);
  EXPECT_EQ(layout.offsets, (std::vector<size_t>{0, 1280, 1792, 0}));
  EXPECT_EQ(layout.bytes, 1792 + 4352);
}

TEST(Arithmetic, RoundsDownAndComputesASharedPartOnce) {
  const sym::Expr x = sym::Symbol{.id = 0}, y = sym::Symbol{.id = 1}, part = (x - 7) / y;
  Arithmetic arithmetic(2);
  const Slot whole = arithmetic.add(max(part, -2) * y + (x - 7) % y);
  const Slot slots = arithmetic.slot_count(), shared = arithmetic.add(part);
  EXPECT_EQ(arithmetic.slot_count(), slots);

  std::vector<int64_t> values{0, 3};
  arithmetic.extend(values);
  EXPECT_EQ(values[shared], -3);
  EXPECT_EQ(values[whole], -2 * 3 + 2);
}

TEST(Pool, ReusesABlockOnlyAfterItIsReturned) {
  constexpr size_t kBytes = 1 << 20;
  PooledMemory first = pooled_memory(kBytes);
  const void* const address = first.get();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(address) % 256, 0);
  EXPECT_GE(pooled_capacity(first.get()), kBytes);
  const PooledMemory second = pooled_memory(kBytes);
  EXPECT_NE(second.get(), address);
  first.reset();
  EXPECT_EQ(pooled_memory(kBytes).get(), address);
}

class KernelCache : public testing::Test {
 protected:
  KernelCache() { setenv("FUSILE_CACHE_DIR", folder.c_str(), 1); }
  ~KernelCache() override { fs::remove_all(folder); }

  /// Nothing holds the binary afterwards, so a later hit comes from the disk.
  static std::string fetch(std::string_view key, std::optional<std::string_view> maker,
                           const std::string& if_built) {
    return *cached_binary(key, maker, [&] { return if_built; });
  }

  const fs::path folder = fs::path(testing::TempDir()) / ("cache" + std::to_string(getpid()));
};

TEST_F(KernelCache, BuildsOnceForEachKeyAndMaker) {
  EXPECT_EQ(fetch("key", "g++", "first"), "first");
  EXPECT_EQ(fetch("key", "g++", "second"), "first");
  EXPECT_EQ(fetch("key", std::nullopt, "second"), "first");
  EXPECT_EQ(fetch("key", "clang++", "second"), "second");
  EXPECT_EQ(fetch("other key", "g++", "third"), "third");
}

TEST_F(KernelCache, TakesADamagedEntryForAMiss) {
  fetch("key", "g++", "first");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && entry.file_size() > 0)
      fs::resize_file(entry, entry.file_size() - 1);
  }
  EXPECT_EQ(fetch("key", "g++", "second"), "second");
  EXPECT_EQ(fetch("key", "g++", "third"), "second");
}

TEST(CpuQuota, IsRoundedUp) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "250000 100000"}}),
            3);
}

TEST(CpuQuota, OfAParentBindsItsChildren) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/box"},
                        {"sys/fs/cgroup/pod/cpu.max", "200000 100000"},
                        {"sys/fs/cgroup/pod/box/cpu.max", "800000 100000"}}),
            2);
}

TEST(CpuQuota, IsReadFromVersionOneWhereAContainerSeesOnlyItsOwnGroup) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/box"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            1);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_with({}), kNoQuota);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}),
            kNoQuota);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "4:cpu:/"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            kNoQuota);
}

}  // namespace
}  // namespace fusile::runtime
