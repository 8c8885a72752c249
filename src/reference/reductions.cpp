// The nodes that combine many elements into one. Their operands stream past, a batch at a time.
#include "reference/evaluator.h"
#include "reference/products.h"

namespace fusile::reference {
namespace {

using ir::Node;
using ir::Value;

// A product is computed by tiles, since fetching an element costs far more than multiplying it.
constexpr int64_t kTileRows = 16, kTileColumns = 64, kTileDepth = 128;
/// How many terms of a product take as long as fetching one element, in float32 and in other types.
constexpr int64_t kTermsPerUnit = 16, kWideTermsPerUnit = 2;

/// Some of a tensor's axes.
struct Axes {
  Integers extents, strides;

  /// The offset in the tensor of each of these offsets among the axes, with the others at 0.
  Integers places(Offsets offsets) const {
    Integers places(offsets.size());
    for_each_run(extents, offsets, [&](const Integers& start, int64_t first, int64_t length) {
      for (size_t dim = 0; dim < start.size(); ++dim) places[first] += start[dim] * strides[dim];
      for (int64_t i = first + 1; i < first + length; ++i)
        places[i] = places[i - 1] + strides.back();
    });
    return places;
  }
};

/// The offsets of a block of a matrix whose rows are `stride` apart.
Integers block(int64_t corner, int64_t rows, int64_t columns, int64_t stride) {
  Integers offsets(rows * columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      offsets[row * columns + column] = corner + row * stride + column;
  }
  return offsets;
}

}  // namespace

Elements Evaluator::reduce(Value value, Offsets offsets) {
  const Node& node = graph_[value];
  const Value source = node.operands[0];
  const Integers strides = row_major_strides(shape(source));
  Axes kept, reduced;
  for (int dim = 0; dim < std::ssize(strides); ++dim) {
    Axes& axes = std::ranges::count(node.dims, dim) > 0 ? reduced : kept;
    axes.extents.push_back(shape(source)[dim]);
    axes.strides.push_back(strides[dim]);
  }
  const Integers starts = kept.places(offsets);
  const std::optional<ir::DType> products = type_of_products(graph_, node);
  const std::vector<Value> narrow_factors = narrow_factors_of(graph_, node);
  std::vector<Accumulator> totals(offsets.size(), Accumulator(*node.op, node.dtype));

  // Rows are taken one by one, and columns side by side, so that both are read in order.
  const bool by_rows = !reduced.strides.empty() && reduced.strides.back() == 1;
  const int64_t length = count_of(reduced.extents), count = std::ssize(offsets);
  const int64_t width = by_rows && length >= kBatch / 8 ? 1 : count;
  const int64_t depth = std::max<int64_t>(kBatch / width, 1);
  for (int64_t line = 0; line < count; line += width) {
    for (int64_t done = 0; done < length; done += depth) {
      const Integers steps = reduced.places(consecutive(done, std::min(depth, length - done)));
      Integers places(steps.size() * width);
      for (size_t i = 0; const int64_t step : steps) {
        for (int64_t j = line; j < line + width; ++j) places[i++] = starts[j] + step;
      }
      Elements terms = fetch(source, places);
      if (products) allow_for_no_rounding(terms, *products);
      for (const Value factor : narrow_factors)
        allow_for_extreme_factors(terms, fetch(factor, places), node.tf32);
      if (node.tf32) allow_for_tf32_factors(terms);
      for (size_t i = 0; i < terms.size();) {
        for (int64_t j = line; j < line + width; ++j) totals[j].add(terms[i++]);
      }
    }
  }
  Elements elements;
  for (const Accumulator& total : totals) elements.push_back(total.result());
  return elements;
}

Elements Evaluator::scan(Value value, Offsets offsets) {
  const Node& node = graph_[value];
  Cache& cache = nodes_[value].cache;
  const int64_t length = shape(value)[node.dims[0]];
  const int64_t stride = row_major_strides(shape(value))[node.dims[0]];
  // The start of each wanted element's line, its position on that line, and its index.
  std::vector<std::array<int64_t, 3>> wanted;
  for (const int64_t offset : offsets) {
    const int64_t position = offset / stride % length;
    wanted.push_back({offset - position * stride, position, std::ssize(wanted)});
  }
  std::ranges::sort(wanted);

  Elements elements(offsets.size());
  for (auto next = wanted.begin(); next != wanted.end();) {
    const int64_t start = (*next)[0];
    const auto end = std::find_if(next, wanted.end(), [&](const auto& w) { return w[0] != start; });
    // Scan ahead as far as the cache can hold, so that the next batch need not start over.
    const int64_t stop = std::min(length, end[-1][1] + std::max<int64_t>(cache.capacity(), 1));
    Accumulator total(*node.op, node.dtype);
    for_each_batch(stop, [&](Offsets positions) {
      const Integers places =
          block(start + positions[0] * stride, std::ssize(positions), 1, stride);
      const Elements terms = fetch(node.operands[0], places);
      for (size_t i = 0; i < terms.size(); ++i) {
        total.add(terms[i]);
        const Element running = total.result();
        cache.keep(places[i], running);
        if (next != end && (*next)[1] == positions[i]) elements[(*next++)[2]] = running;
      }
    });
  }
  return elements;
}

Elements Evaluator::matmul(Value value, Offsets offsets) {
  const Node& node = graph_[value];
  const Value a = node.operands[0], b = node.operands[1];
  const int64_t m = shape(value).end()[-2], n = shape(value).back(), k = shape(a).back();
  const int64_t terms_per_unit = node.dtype == ir::DType::F32 ? kTermsPerUnit : kWideTermsPerUnit;
  const bool a_weights = holds_weights(graph_, a), b_weights = holds_weights(graph_, b);
  Elements elements(offsets.size());
  std::vector<bool> is_done(offsets.size());
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (is_done[i]) continue;
    const int64_t matrix = offsets[i] / (m * n), row = offsets[i] / n % m, column = offsets[i] % n;
    const int64_t top = row - row % kTileRows, left = column - column % kTileColumns;
    const int64_t rows = std::min(kTileRows, m - top), columns = std::min(kTileColumns, n - left);

    std::vector<Accumulator> totals(rows * columns, Accumulator(ir::Op::Add, node.dtype));
    for (int64_t done = 0; done < k; done += kTileDepth) {
      const int64_t depth = std::min(kTileDepth, k - done);
      Elements x = fetch(a, block((matrix * m + top) * k + done, rows, depth, k));
      Elements y = fetch(b, block((matrix * k + done) * n + left, depth, columns, n));
      if (a_weights) allow_for_streaming(x, y, k);
      if (b_weights) allow_for_streaming(y, x, k);
      for (Elements* operand : {&x, &y}) allow_for_instructions(*operand, node.tf32);
      spend(rows * columns * depth / terms_per_unit);
      add_products(x, y, depth, totals);
    }

    const Integers places = block((matrix * m + top) * n + left, rows, columns, n);
    for (size_t j = 0, next = i; j < places.size(); ++j) {
      const Element total = totals[j].result();
      nodes_[value].cache.keep(places[j], total);
      while (next < offsets.size() && offsets[next] < places[j]) ++next;
      if (next == offsets.size() || offsets[next] != places[j]) continue;
      elements[next] = total;
      is_done[next] = true;
    }
  }
  return elements;
}

}  // namespace fusile::reference
