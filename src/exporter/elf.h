#pragma once

#include "model/format.h"

namespace fusile::exporter {

/// What a kernel's shared library puts into memory, with the function `entry` as its entry. The
/// segments point into `library`. Raises an Error if it needs more of a loader than relocations.
model::CpuCode code_in(std::string_view library, std::string_view entry);

}  // namespace fusile::exporter
