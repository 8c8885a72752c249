#include "cuda/spelling.h"

#include <array>
#include <charconv>
#include <cmath>

#include "support/text.h"

namespace fusile::cuda {

using ir::DType;

namespace {

template <class... Args>
std::string digits(Args... args) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), args...).ptr};
}

}  // namespace

std::string type_name(DType dtype) { return std::string(ir::info(dtype).code); }

std::string spell(const ir::Literal& literal) {
  const std::string type = type_name(literal.dtype);
  if (literal.dtype == DType::Bool) return literal.bits != 0 ? "true" : "false";
  if (ir::is_integer(literal.dtype) && literal.integer() != INT64_MIN) {
    return format("{}({})", type, literal.integer());
  }
  if (ir::is_float(literal.dtype) && literal.bits == 0) return type + "{}";
  if (literal.dtype == DType::F32 && std::isnormal(static_cast<float>(literal.real()))) {
    return digits(static_cast<float>(literal.real()), std::chars_format::scientific) + "f";
  }
  if (literal.dtype == DType::F64 && std::isnormal(literal.real())) {
    return digits(literal.real(), std::chars_format::scientific);
  }
  return format("from_bits<{}>(0x{})", type, digits(literal.bits, 16));
}

std::string combiner_name(ir::Op op) {
  std::string name = to_string(op);
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  return name;
}

}  // namespace fusile::cuda
