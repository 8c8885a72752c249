#include "reference/products.h"

#include <cmath>
#include <set>

#include "reference/reals.h"

namespace fusile::reference {
namespace {

/// Columns whose sums fit in registers together.
constexpr int kLanes = 16;
constexpr double kLeastNormal = 0x1p-126;  // of float32 and bfloat16
/// A larger float32 may round to infinity in TensorFloat-32.
constexpr double kSafeInTf32 = 0x1p127;
using Lanes = std::array<double, kLanes>;

/// A matrix of elements as matrices of doubles, with each row padded by zeros to `stride`.
struct Planes {
  Planes(const Elements& elements, int64_t columns, int64_t stride)
      : value(std::ssize(elements) / columns * stride), size(value), slack(value), reach(value) {
    for (int64_t from = 0, row = 0; from < std::ssize(elements); row += stride) {
      for (int64_t to = row; to < row + columns; ++to, ++from) {
        value[to] = real_of(elements[from].value);
        size[to] = std::fabs(value[to]);
        slack[to] = elements[from].slack;
        reach[to] = size[to] + slack[to];
        is_finite &= std::isfinite(reach[to]);
        is_exact &= slack[to] == 0;
      }
    }
  }

  std::vector<double> value, size, slack, reach;
  bool is_finite = true, is_exact = true;
};

Lanes multiply(const double* row, const double* columns, int64_t depth, int64_t stride) {
  Lanes sums{};
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll kLanes
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += row[k] * columns[k * stride + lane];
  }
  return sums;
}

/// Products of float32 are exact in float64, and a short sum of them errs by only 2^-29 of
/// float32's error bound.
bool add_in_float64(const Elements& a, const Elements& b, int64_t depth,
                    std::span<Accumulator> totals) {
  const int64_t columns = std::ssize(b) / depth, stride = (columns + kLanes - 1) / kLanes * kLanes;
  if (a[0].value.dtype == ir::DType::F64) return false;
  const Planes x(a, depth, depth), y(b, columns, stride);
  if (!x.is_finite || !y.is_finite) return false;
  for (int64_t first = 0; first < columns; first += kLanes) {
    for (int64_t row = 0; row < std::ssize(a) / depth; ++row) {
      const auto times = [&](const std::vector<double>& left, const std::vector<double>& right) {
        return multiply(&left[row * depth], &right[first], depth, stride);
      };
      const Lanes sums = times(x.value, y.value), sizes = times(x.size, y.size);
      const Lanes of_x = x.is_exact ? Lanes{} : times(x.slack, y.reach);
      const Lanes of_y = y.is_exact ? Lanes{} : times(x.size, y.slack);
      for (int lane = 0; lane < kLanes && first + lane < columns; ++lane) {
        totals[row * columns + first + lane].add_products(depth, sums[lane], sizes[lane],
                                                          of_x[lane] + of_y[lane]);
      }
    }
  }
  return true;
}

bool is_elementwise(const ir::Node& node) {
  return node.kind == ir::Kind::Map || node.kind == ir::Kind::View ||
         node.kind == ir::Kind::Reshape;
}

}  // namespace

void allow_for_instructions(Elements& operand, bool tf32) {
  if (!tf32 && operand[0].value.dtype != ir::DType::BF16) return;
  for (Element& element : operand) {
    const double size = std::fabs(real_of(element.value));
    if (!std::isfinite(size)) continue;
    if (size + element.slack > 0 && size - element.slack < kLeastNormal)
      element.slack += kLeastNormal;
    if (tf32) element.slack += size > kSafeInTf32 ? kUnknown : (size + element.slack) * 0x1p-11;
  }
}

bool holds_weights(const ir::Graph& graph, ir::Value operand) {
  if (!is_float(graph[operand].dtype)) return false;
  std::set<ir::Value> ahead{operand};
  while (!ahead.empty()) {
    const ir::Node& node = graph[ahead.extract(*ahead.rbegin()).value()];
    if (node.op == ir::Op::Exp) return true;
    if (is_elementwise(node)) ahead.insert(node.operands.begin(), node.operands.end());
  }
  return false;
}

std::vector<bool> sources_of_weights(const ir::Graph& graph) {
  std::vector<bool> is_source(graph.nodes.size());
  for (ir::Value value = graph.size(); value-- > 0;) {
    const ir::Node& node = graph[value];
    for (const ir::Value operand : node.operands) {
      if (node.kind == ir::Kind::Matmul ? holds_weights(graph, operand)
                                        : is_source[value] && is_elementwise(node)) {
        is_source[operand] = true;
      }
    }
  }
  return is_source;
}

void allow_for_masks(Element& sum, std::span<const Element> terms) {
  const auto is_mask = [](const Element& term) { return real_of(term.value) == -HUGE_VAL; };
  if (std::isnan(real_of(sum.value)) && std::ranges::any_of(terms, is_mask)) sum.slack = kUnknown;
}

void allow_for_streaming(Elements& weights, Elements& values, int64_t length) {
  const ir::DType type = weights[0].value.dtype;
  bool has_zero = false;
  for (Element& weight : weights) {
    const double size = std::fabs(real_of(weight.value));
    has_zero |= size == 0;
    if (ir::is_narrow_float(type) && std::isfinite(size))
      weight.slack += 2 * size * epsilon(type) + real_of({type, 1});
  }
  for (Element& value : values) {
    const double size = std::fabs(real_of(value.value));
    const auto sum = ir::Literal::of(ir::arithmetic_type(type), size * static_cast<double>(length));
    if (std::isfinite(size) ? std::isinf(sum.real()) : has_zero) value.slack = kUnknown;
  }
}

std::optional<ir::DType> type_of_products(const ir::Graph& graph, const ir::Node& reduce) {
  if (reduce.op != ir::Op::Add || !is_float(reduce.dtype)) return std::nullopt;
  ir::DType type = reduce.dtype;
  for (const ir::Node* node = &graph[reduce.operands[0]];; node = &graph[node->operands[0]]) {
    if (!is_float(node->dtype)) return std::nullopt;
    if (bytes(node->dtype) < bytes(type)) type = node->dtype;
    if (node->kind == ir::Kind::Map && node->op == ir::Op::Mul) return type;
    if (node->kind != ir::Kind::View && node->kind != ir::Kind::Reshape && node->op != ir::Op::Cast)
      return std::nullopt;
  }
}

void allow_for_no_rounding(Elements& products, ir::DType type) {
  const double least = type == ir::DType::BF16 ? kLeastNormal : real_of({type, 1});
  for (Element& product : products) {
    const double size = std::fabs(real_of(product.value));
    if (!std::isnan(size)) product.slack += size * epsilon(type);
    product.slack += least;
  }
}

void allow_for_tf32_factors(Elements& products) {
  for (Element& product : products) {
    const double size = std::fabs(real_of(product.value));
    if (std::isfinite(size)) product.slack += (size + product.slack) * 0x1.01p-10;
  }
}

std::vector<ir::Value> narrow_factors_of(const ir::Graph& graph, const ir::Node& reduce) {
  ir::Value terms = reduce.operands[0];
  while (graph[terms].op == ir::Op::Cast) terms = graph[terms].operands[0];
  const ir::Node& product = graph[terms];
  if (reduce.op != ir::Op::Add || product.kind != ir::Kind::Map || product.op != ir::Op::Mul)
    return {};
  const auto is_bfloat16 = [&](ir::Value value) {
    while (graph[value].dtype != ir::DType::BF16 &&
           (graph[value].op == ir::Op::Cast || graph[value].kind == ir::Kind::View)) {
      value = graph[value].operands[0];
    }
    return graph[value].dtype == ir::DType::BF16;
  };
  std::vector<ir::Value> factors;
  for (const ir::Value operand : product.operands) {
    if (product.dtype == ir::DType::F32 && (reduce.tf32 || is_bfloat16(operand)))
      factors.push_back(operand);
  }
  return factors;
}

void allow_for_extreme_factors(Elements& products, const Elements& factors, bool tf32) {
  for (size_t i = 0; i < products.size(); ++i) {
    const double factor = std::fabs(real_of(factors[i].value));
    const double size = std::fabs(real_of(products[i].value));
    if (factor > 0 && factor < kLeastNormal)
      products[i].slack += std::isfinite(size) ? size : kUnknown;
    if (tf32 && std::isfinite(factor) && factor > kSafeInTf32) products[i].slack += kUnknown;
  }
}

void add_products(const Elements& a, const Elements& b, int64_t depth,
                  std::span<Accumulator> totals) {
  const ir::DType type = a[0].value.dtype;
  // The bfloat16 instruction also flushes each subnormal partial sum to zero.
  for (Accumulator& total : totals) {
    if (type == ir::DType::BF16)
      total.add_products(0, 0, 0, static_cast<double>(2 * depth) * kLeastNormal);
  }
  if (is_float(type) && add_in_float64(a, b, depth, totals)) return;
  const int64_t columns = std::ssize(b) / depth;
  for (int64_t i = 0; i < std::ssize(totals); ++i) {
    const int64_t row = i / columns, column = i % columns;
    for (int64_t k = 0; k < depth; ++k)
      totals[i].add_product(a[row * depth + k], b[k * columns + column]);
  }
}

}  // namespace fusile::reference
