#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/file.h"

namespace fusile::model {

/// XXH64, by Yann Collet's specification.
uint64_t xxh64(std::string_view bytes, uint64_t seed = 0);

/// The XXH64 of the list of XXH64s of each MiB in `[begin, end)` of a file, computed in parallel.
/// The file is read, not mapped, so its pages do not count towards this process's memory. Nothing
/// if it cannot be read.
std::optional<uint64_t> checksum(const runtime::File& file, int64_t begin, int64_t end,
                                 uint64_t seed);

}  // namespace fusile::model
