#include "model/checksum.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <vector>

#include "cpu/threads.h"

namespace fusile::model {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kPrime1 = 0x9E3779B185EBCA87, kPrime2 = 0xC2B2AE3D27D4EB4F,
                   kPrime3 = 0x165667B19E3779F9, kPrime4 = 0x85EBCA77C2B2AE63,
                   kPrime5 = 0x27D4EB2F165667C5;
constexpr int64_t kChunkBytes = 1 << 20;

template <class Word>
uint64_t take(std::string_view& bytes) {
  Word word;
  std::copy_n(bytes.begin(), sizeof(Word), reinterpret_cast<char*>(&word));
  bytes.remove_prefix(sizeof(Word));
  return word;
}

uint64_t absorb(uint64_t lane, uint64_t word) {
  return std::rotl(lane + word * kPrime2, 31) * kPrime1;
}

/// Takes all whole stripes of 32 bytes.
uint64_t take_stripes(std::string_view& bytes, uint64_t seed) {
  uint64_t a = seed + kPrime1 + kPrime2, b = seed + kPrime2, c = seed, d = seed - kPrime1;
  while (bytes.size() >= 32) {
    a = absorb(a, take<uint64_t>(bytes));
    b = absorb(b, take<uint64_t>(bytes));
    c = absorb(c, take<uint64_t>(bytes));
    d = absorb(d, take<uint64_t>(bytes));
  }
  uint64_t hash = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
  for (const uint64_t lane : {a, b, c, d}) hash = (hash ^ absorb(0, lane)) * kPrime1 + kPrime4;
  return hash;
}

}  // namespace

uint64_t xxh64(std::string_view bytes, uint64_t seed) {
  uint64_t hash = bytes.size();
  hash += bytes.size() >= 32 ? take_stripes(bytes, seed) : seed + kPrime5;
  while (bytes.size() >= 8)
    hash = std::rotl(hash ^ absorb(0, take<uint64_t>(bytes)), 27) * kPrime1 + kPrime4;
  if (bytes.size() >= 4)
    hash = std::rotl(hash ^ take<uint32_t>(bytes) * kPrime1, 23) * kPrime2 + kPrime3;
  while (!bytes.empty()) hash = std::rotl(hash ^ take<uint8_t>(bytes) * kPrime5, 11) * kPrime1;
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

std::optional<uint64_t> checksum(const runtime::File& file, int64_t begin, int64_t end,
                                 uint64_t seed) {
  std::vector<uint64_t> hashes((end - begin + kChunkBytes - 1) / kChunkBytes);
  const int workers =
      static_cast<int>(std::clamp<int64_t>(std::ssize(hashes) / 4, 1, cpu::thread_count()));
  std::vector<std::string> chunks(workers, std::string(std::min(kChunkBytes, end - begin), '\0'));
  std::atomic<int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  const auto work = [&](int worker, int /*piece*/) {
    for (int64_t i = next++; i < std::ssize(hashes); i = next++) {
      const int64_t offset = begin + i * kChunkBytes;
      const std::span chunk(chunks[worker].data(), std::min(kChunkBytes, end - offset));
      if (!file.read_at(offset, chunk)) has_failed = true;
      hashes[i] = xxh64({chunk.data(), chunk.size()});
    }
  };
  workers == 1 ? work(0, 0) : cpu::run_pieces(workers, 1, work);
  if (has_failed) return std::nullopt;
  return xxh64({reinterpret_cast<const char*>(hashes.data()), hashes.size() * 8}, seed);
}

}  // namespace fusile::model
