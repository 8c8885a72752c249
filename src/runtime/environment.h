// Settings from environment variables.
#pragma once

#include <cstdint>
#include <string_view>

namespace fusile::runtime {

/// `otherwise` if the variable is unset or empty.
std::string_view setting(const char* name, std::string_view otherwise = "");

/// The value, in bytes, of a variable that is given in MiB. Raises an Error if it is not such a
/// number.
int64_t size_setting(const char* name, int64_t default_mib);

/// Whether FUSILE_TARGET selects the simulator instead of a GPU. Raises an Error for an unknown
/// target.
bool simulates_gpu();

}  // namespace fusile::runtime
