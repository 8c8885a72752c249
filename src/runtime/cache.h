// The kernel cache: binaries on disk, named by a digest of all that went into them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace fusile::runtime {

/// The binary for `key`, which must hold all that decides it: source, prelude, flags, compiler and
/// processor model. It comes from memory while anyone holds it, else from the disk, else from
/// `build`; threads that ask for one key at once build it once. Trouble with the disk only ever
/// costs a rebuild. Counts compiles and cache hits.
std::shared_ptr<const std::string> cached_binary(std::string_view key,
                                                 const std::function<std::string()>& build);

struct CacheUsage {
  std::string folder;
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t limit_bytes = 0;
};

CacheUsage cache_usage();
void clear_cache();

}  // namespace fusile::runtime
