// An entry is the file `<digest of its key>.kernel`, which holds a checksum and then the binary.
// The last digits of that name are those of its maker's digest.
// Entries are written aside and renamed into place, and are used only after they have been read
// whole and checked, so processes need no locks and anything may happen to the folder at any time.
#include "runtime/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>
#include <vector>

#include "runtime/digest.h"
#include "runtime/environment.h"
#include "runtime/file.h"
#include "runtime/per_process.h"
#include "runtime/shared_table.h"
#include "runtime/stats.h"

namespace fusile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".kernel";
constexpr size_t kKeyDigits = 48;
/// Room for over ten thousand typical kernels.
constexpr int64_t kDefaultLimitMib = 256;
/// Listing a full cache takes a good part of a compile's time. So a process lists it at its first
/// write, frees this share of the limit, and lists it again only when it has used that up.
constexpr int64_t kHeadroomDivisor = 8;

struct State {
  SharedTable<std::string> binaries;
  std::mutex mutex;
  fs::path trimmed_folder;
  int64_t headroom = 0;
  std::set<fs::path> used;
};

int64_t limit_bytes() { return size_setting("FUSILE_CACHE_MB", kDefaultLimitMib); }

/// Empty if there is nowhere to keep a cache.
fs::path cache_folder() {
  if (const fs::path chosen = setting("FUSILE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path xdg = setting("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "fusile";
  if (const fs::path home = setting("HOME"); home.is_absolute()) return home / ".cache" / "fusile";
  return {};
}

void create_private_folder(const fs::path& folder) {
  fs::path prefix;
  for (const fs::path& part : folder) mkdir((prefix /= part).c_str(), S_IRWXU);
}

struct Entry {
  fs::path path;
  int64_t bytes;
  std::pair<int64_t, int64_t> last_use;
};

bool is_entry_name(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kDigestLength &&
         name.find(kSuffix) == kDigestLength;
}

/// Our own files, half-written ones included. The folder may hold others, which are left alone.
std::vector<Entry> list_entries(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator item(folder, error), end; item != end; item.increment(error)) {
    const std::string name = item->path().filename();
    struct stat status {};
    if (is_entry_name(name) && lstat(item->path().c_str(), &status) == 0) {
      entries.push_back(
          {item->path(), status.st_size, {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
    }
  }
  return entries;
}

/// Keeps the most recently used entries that fit into `bytes`.
void trim(const fs::path& folder, int64_t bytes) {
  std::vector<Entry> entries = list_entries(folder);
  std::ranges::sort(entries, std::greater(), &Entry::last_use);
  for (const Entry& entry : entries) {
    bytes -= entry.bytes;
    if (bytes < 0) unlink(entry.path.c_str());
  }
}

void keep_within_limit(const fs::path& folder, int64_t bytes_added) {
  const int64_t limit = limit_bytes();
  auto& state = per_process<State>();
  const std::lock_guard lock(state.mutex);
  state.headroom = std::min(state.headroom, limit / kHeadroomDivisor) - bytes_added;
  if (state.headroom >= 0 && state.trimmed_folder == folder) return;
  state.headroom = limit / kHeadroomDivisor;
  state.trimmed_folder = folder;
  trim(folder, limit - state.headroom);
}

/// Covers the name too, so that a valid entry under the wrong name is rejected.
std::string checksum(const fs::path& path, std::string_view binary) {
  return digest(path.filename().string().append(binary));
}

std::optional<std::string> read_entry(const fs::path& path) {
  const File file = File::open(path);
  if (!file.is_private()) return std::nullopt;
  const std::optional<std::string> bytes = file.read();
  if (!bytes || bytes->size() < kDigestLength) return std::nullopt;
  std::string binary = bytes->substr(kDigestLength);
  if (!bytes->starts_with(checksum(path, binary))) return std::nullopt;
  futimens(file.descriptor(), nullptr);
  return binary;
}

void write_entry(const fs::path& path, const std::string& binary) {
  create_private_folder(path.parent_path());
  std::string aside = path.string() + ".XXXXXX";
  const File file(mkostemp(aside.data(), O_CLOEXEC));
  if (file.descriptor() < 0) return;
  const std::string bytes = checksum(path, binary) + binary;
  if (!file.write(bytes) || rename(aside.c_str(), path.c_str()) != 0) unlink(aside.c_str());
  keep_within_limit(path.parent_path(), static_cast<int64_t>(bytes.size()));
}

std::optional<std::string> read_any_makers(fs::path& path) {
  const std::string stem = path.filename().string().substr(0, kKeyDigits);
  std::error_code error;
  for (fs::directory_iterator item(path.parent_path(), error), end; item != end;
       item.increment(error)) {
    if (!item->path().filename().string().starts_with(stem)) continue;
    if (std::optional<std::string> binary = read_entry(item->path())) {
      path = item->path();
      return binary;
    }
  }
  return std::nullopt;
}

void note_use(const fs::path& path) {
  auto& state = per_process<State>();
  const std::lock_guard lock(state.mutex);
  state.used.insert(path);
}

std::string read_or_build(const std::string& name, bool takes_any,
                          const std::function<std::string()>& build) {
  const fs::path folder = cache_folder();
  fs::path path = folder / name;
  std::optional<std::string> binary;
  if (!folder.empty()) binary = takes_any ? read_any_makers(path) : read_entry(path);
  const bool is_hit = binary.has_value();
  if (!is_hit) binary = build();
  count(is_hit ? Stat::CacheHits : Stat::Compiles);
  if (folder.empty()) return *std::move(binary);
  if (!is_hit) write_entry(path, *binary);
  note_use(path);
  return *std::move(binary);
}

fs::path record_path(std::string_view key) { return cache_folder() / digest(key).append(kSuffix); }

}  // namespace

std::shared_ptr<const std::string> cached_binary(std::string_view key,
                                                 std::optional<std::string_view> maker,
                                                 const std::function<std::string()>& build) {
  const std::string name = digest(key).substr(0, kKeyDigits) +
                           digest(maker.value_or("")).substr(kKeyDigits).append(kSuffix);
  return per_process<State>().binaries.get(name,
                                           [&] { return read_or_build(name, !maker, build); });
}

std::optional<std::string> read_record(std::string_view key) {
  if (cache_folder().empty()) return std::nullopt;
  note_use(record_path(key));
  return read_entry(record_path(key));
}

void write_record(std::string_view key, const std::string& text) {
  if (!cache_folder().empty()) write_entry(record_path(key), text);
}

std::vector<CacheEntry> take_used_entries() {
  auto& state = per_process<State>();
  const std::lock_guard lock(state.mutex);
  std::vector<CacheEntry> entries;
  for (const fs::path& path : std::exchange(state.used, {})) {
    if (const std::optional<std::string> bytes = read_entry(path))
      entries.push_back({path.filename(), checksum(path, *bytes) + *bytes});
  }
  return entries;
}

void adopt_entry(const CacheEntry& entry) {
  const fs::path folder = cache_folder();
  if (folder.empty() || !is_entry_name(entry.name) ||
      entry.name.size() != kDigestLength + kSuffix.size() || entry.bytes.size() < kDigestLength) {
    return;
  }
  const std::string contents = entry.bytes.substr(kDigestLength);
  if (entry.bytes.starts_with(checksum(entry.name, contents)))
    write_entry(folder / entry.name, contents);
}

CacheUsage cache_usage() {
  CacheUsage usage{.folder = cache_folder(), .limit_bytes = limit_bytes()};
  for (const Entry& entry : list_entries(usage.folder)) {
    ++usage.entries;
    usage.bytes += entry.bytes;
  }
  return usage;
}

void clear_cache() {
  for (const Entry& entry : list_entries(cache_folder())) unlink(entry.path.c_str());
}

}  // namespace fusile::runtime
