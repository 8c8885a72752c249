#pragma once

#include "model/format.h"

namespace fusile::exporter {

/// Extracts the segments and relocations of a kernel's shared library, with the function `entry` as
/// its entry point. The segments point into `library`. Raises an Error if loading it takes more
/// than relocations.
model::CpuCode code_in(std::string_view library, std::string_view entry);

}  // namespace fusile::exporter
