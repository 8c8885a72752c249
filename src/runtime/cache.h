// The kernel cache: binaries on disk, named by a digest of all that went into them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusile::runtime {

/// The binary for `key`, which must hold everything that determines it: source, prelude, flags and
/// processor model. Each `maker`, such as a compiler version, has its own entries; with no `maker`,
/// any maker's entry matches. The binary comes from memory while anyone holds it, else from the
/// disk, else from `build`. Threads that ask for one key at once build it once. A disk error only
/// causes a rebuild. Counts compiles and cache hits.
std::shared_ptr<const std::string> cached_binary(std::string_view key,
                                                 std::optional<std::string_view> maker,
                                                 const std::function<std::string()>& build);

/// A short text that is kept among the binaries, such as what the autotuner has found.
std::optional<std::string> read_record(std::string_view key);
void write_record(std::string_view key, const std::string& text);

/// An entry in its on-disk form, so that it can be copied to another folder or machine.
struct CacheEntry {
  std::string name, bytes;
};
/// The entries that this process has read or written since the last call.
std::vector<CacheEntry> take_used_entries();
/// Adds an entry to the cache, unless its name or checksum is invalid.
void adopt_entry(const CacheEntry& entry);

struct CacheUsage {
  std::string folder;
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t limit_bytes = 0;
};

CacheUsage cache_usage();
void clear_cache();

}  // namespace fusile::runtime
