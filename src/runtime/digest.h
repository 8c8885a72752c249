#pragma once

#include <string>
#include <string_view>

namespace fusile::runtime {

inline constexpr size_t kDigestLength = 64;

/// SHA-256, in hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace fusile::runtime
