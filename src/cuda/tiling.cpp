#include "cuda/tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/tuning.h"
#include "sym/simplify.h"

namespace fusile::cuda {
namespace {

using kernel::Axis;
using kernel::Effect;
using kernel::Instr;

/// One of the kernel's loads or stores. The main ones vary along the most axes; the others are
/// broadcast.
struct Stream {
  const kernel::Buffer* buffer;
  Expr offset;
  bool is_load;
  bool is_selected;  // a load that only some points make, as on one side of a seam
  int64_t axes_used = 0;
  bool is_main = false;

  int bytes() const { return ir::bytes(buffer->dtype); }
};

class Tiler {
 public:
  Tiler(Emitter& emitter, std::vector<Axis> axes, const std::vector<Effect>& effects)
      : e_(emitter), ids_(needed(emitter.kernel.body, effects)), tiling_{std::move(axes)} {
    for (const Id id : ids_) {
      const Instr& instr = e_.kernel.body[id];
      cost_ += cost(instr);
      if (instr.kind == Instr::Kind::Load) add_stream(instr.slot, instr.index, &instr);
    }
    for (const Effect& effect : effects) {
      if (effect.kind != Effect::Kind::Reduce) add_stream(effect.slot, effect.offset);
      // A partial result is stored once for many rows.
      if (effect.kind == Effect::Kind::Partial) streams_.back().axes_used = 0;
    }
    int64_t most_axes = 1;
    for (const Stream& stream : streams_) most_axes = std::max(most_axes, stream.axes_used);
    for (Stream& stream : streams_) stream.is_main = stream.axes_used == most_axes;
  }

  Tiling run(const TilingOptions& options) && {
    if (!tiling_.axes.empty()) {
      const int width = choose_width(options);
      if (options.may_cut && !tiling_.origin) cut_at_seams(width);
      for (size_t i = 0; i < tiling_.axes.size(); ++i) tiling_.counts.push_back(count_along(i));
    }
    tiling_.bytes_read = bytes_read() * tiling_.points();
    tiling_.cost = cost_ * tiling_.points();
    return std::move(tiling_);
  }

 private:
  const Axis& last() const { return tiling_.axes.back(); }

  void add_stream(int slot, const Expr& offset, const Instr* load = nullptr) {
    const auto uses = [&](const Axis& axis) { return e_.dependence.on(offset, axis.var); };
    streams_.push_back({&e_.kernel.buffers[slot], offset, load != nullptr,
                        load != nullptr && !load->when.empty(),
                        std::ranges::count_if(all_axes(e_.kernel), uses)});
  }

  bool is_contiguous(const Stream& stream) {
    const std::optional<Expr> stride = e_.dependence.stride(stream.offset, last().var);
    return stride == Expr(1) || stride == Expr(-1);
  }

  /// Per point. Loads from one buffer that a select chooses between count once.
  int bytes_read() const {
    std::set<const kernel::Buffer*> selected;
    int bytes = 0;
    for (const Stream& stream : streams_) {
      const bool counts = !stream.is_selected || selected.insert(stream.buffer).second;
      if (stream.is_load && stream.is_main && counts) bytes += stream.bytes();
    }
    return bytes;
  }

  // The widest element decides, so that every request covers whole sectors.
  int choose_width(const TilingOptions& options) {
    std::vector<Stream> main, others;
    int widest = 0;
    for (const Stream& stream : streams_) {
      if (!is_contiguous(stream)) continue;
      (stream.is_main ? main : others).push_back(stream);
      if (stream.is_main) widest = std::max(widest, stream.bytes());
    }
    int full = main.empty() ? 1 : std::min(options.most_lanes, kVectorBytes / widest);
    while (full > 1 &&
           (full * cost_ > tuning().most_cost || full * bytes_read() > tuning().most_bytes_loaded))
      full /= 2;

    for (int width = full;; width /= 2) {
      spread(width);
      // Only two widths are worth a guard: the full one, and one word.
      const bool may_ask = width == full || width * widest == 4;
      const auto fits = [&](const Stream& stream) { return is_aligned(stream, width, may_ask); };
      if (std::ranges::all_of(main, fits)) {
        for (const Stream& stream : others) is_aligned(stream, width, true);
        for (const Stream& stream : streams_) {
          if (stream.is_selected && is_contiguous(stream)) widen_pieces(stream, width);
        }
        return width;
      }
      if (width == full && options.may_shift && shift(main, width)) return width;
    }
  }

  /// A short last axis is taken whole, with the rest of the lanes along the one before it.
  void spread(int width) {
    tiling_.lanes.assign(tiling_.axes.size(), 1);
    for (size_t i = tiling_.axes.size(); i-- > 0 && width > 1;) {
      const auto extent = static_cast<unsigned>(
          std::min<int64_t>(width, tiling_.axes[i].extent.constant().value_or(width)));
      tiling_.lanes[i] = static_cast<int>(std::bit_ceil(extent));
      width = std::has_single_bit(extent) ? width / tiling_.lanes[i] : 1;
    }
  }

  /// The offset of a unit's first point, with each loop variable counting units instead of points.
  Expr start_of(const Stream& stream) const {
    Expr start = stream.offset;
    for (size_t i = 0; i < tiling_.axes.size(); ++i) {
      start =
          sym::substitute(start, tiling_.axes[i].var, tiling_.axes[i].var * Expr(tiling_.lanes[i]));
    }
    return stream.is_load ? without_constant(start) : start;
  }

  // Ignores a load's constant offset and the offset of a seam. Such a load is split into a few
  // narrower ones, or shares a neighbour's vector.
  bool is_aligned(const Stream& stream, int width, bool may_ask) {
    Expr start = start_of(stream);
    if (stream.is_selected) start = start - parts_of(start)[0].coefficient;
    const int count = std::min({width, tiling_.points(), kVectorBytes / stream.bytes()});
    if (count == 1) return true;
    return may_ask ? e_.alignment.ask(*stream.buffer, start, count)
                   : e_.alignment.known(*stream.buffer, start) >= count;
  }

  /// Asks for the alignment that makes the narrower loads beyond a seam as wide as possible.
  void widen_pieces(const Stream& stream, int width) {
    int count = std::min({width, tiling_.points(), kVectorBytes / stream.bytes()});
    while (count > 1 && !e_.alignment.ask(*stream.buffer, start_of(stream), count)) count /= 2;
  }

  bool shift(const std::vector<Stream>& main, int width) {
    const Expr origin = main[0].offset - last().var;
    const auto is_of_loops = [&](sym::Symbol symbol) {
      return symbol != last().var && symbol.kind != sym::Symbol::Kind::Data;
    };
    const auto follows = [&](const Stream& stream) {
      return e_.alignment.ask(*stream.buffer, stream.offset - main[0].offset, width);
    };
    if (!std::ranges::all_of(origin.symbols(), is_of_loops) ||
        !std::ranges::all_of(main, follows) ||
        !e_.oracle.ask(sym::at_most(tuning().fewest_shifted_units * width, last().extent))) {
      return false;
    }
    tiling_.origin = origin;
    return true;
  }

  // Cuts the last axis into equal parts at its seams. Each unit then has lanes on both sides of
  // every seam, so the selects fold away, and shared loads (as in the halves of a rotary embedding)
  // happen once.
  void cut_at_seams(int width) {
    // The extent and the seams that count are all whole multiples of `size`.
    const Expr& extent = last().extent;
    const int64_t whole =
        extent.is_constant() ? extent.constant_part() : extent.terms()[0].coefficient;
    const std::optional<Expr> size = sym::divide_exactly(extent, whole);
    if (width == 1 || whole <= 0 || !size) return;
    int64_t part = whole;
    for (const Id id : ids_) {
      for (const sym::Cond& cond : e_.kernel.body[id].when) {
        for (const Expr& seam : {last().var - cond.expr, last().var + cond.expr + 1}) {
          const std::optional<Expr> multiple = sym::divide_exactly(seam, *size);
          if (multiple && multiple->is_constant()) part = std::gcd(part, multiple->constant_part());
        }
      }
    }
    const int64_t parts = whole / part, sector = width * kSectorBytes / kVectorBytes;
    if (parts > 1 && parts <= tuning().most_parts &&
        parts * width * bytes_read() <= tuning().most_bytes_loaded &&
        e_.oracle.ask(sym::equal(*size * part % sector, 0)) &&
        e_.alignment.ask(*size * part, width)) {
      tiling_.parts = static_cast<int>(parts);
      // With an even number of parts, masks divide the size by a smaller factor than the unit count
      // does. Tell the prover how the two quotients compare.
      for (int less = 2; less < width && !size->is_constant(); less *= 2)
        e_.oracle.imply(sym::at_most(*size / width * (width / less), *size / less));
    }
  }

  Expr count_along(size_t i) {
    const bool is_last = i + 1 == tiling_.axes.size();
    Expr extent = tiling_.axes[i].extent / (is_last ? tiling_.parts : 1);
    const int lanes = tiling_.lanes[i];
    if (lanes == 1) return extent;
    if (is_last && tiling_.origin) return ceil_div(extent + (lanes - 1), lanes);
    if (e_.alignment.known(extent) < lanes) return ceil_div(extent, lanes);
    Expr count = sym::simplify(Alignment::quotient(extent, lanes), e_.facts());
    if (!e_.facts().proves(sym::less(0, count))) e_.oracle.imply(sym::less(0, count));
    return count;
  }

  Emitter& e_;
  std::vector<Id> ids_;
  std::vector<Stream> streams_;
  int cost_ = 1;
  Tiling tiling_;
};

}  // namespace

int Tiling::points() const {
  return std::reduce(lanes.begin(), lanes.end(), parts, std::multiplies());
}

int Tiling::units_for(int bytes) const {
  const int each = bytes_read > 0 ? bytes_read : kVectorBytes;
  return std::max(
      1, std::min({(bytes + each - 1) / each, tuning().most_cost / cost, tuning().most_units}));
}

std::vector<Position> Tiling::locate(Emitter& emitter, const Expr& unit,
                                     const Position& outer) const {
  std::vector<Expr> digits(axes.size());
  const bool is_inside = emitter.facts().proves(sym::less(unit, units()));
  Expr rest = unit;
  for (size_t i = axes.size(); i-- > 1;) {
    digits[i] = emitter.define(rest % counts[i], counts[i]);
    rest = emitter.define(rest / counts[i],
                          i == 1 && is_inside ? std::optional(counts[0]) : std::nullopt);
  }
  if (!axes.empty()) digits[0] = rest;
  // Test the bound on the unit's number instead, so that the mask needs no division.
  if (axes.size() > 1 && rest.varies()) {
    emitter.equate(sym::less(rest, counts[0]), sym::less(unit, units()));
  }

  std::vector<Position> positions{outer};
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool is_last = i + 1 == axes.size();
    std::vector<Position> longer;
    for (Position& position : positions) {
      Expr first = digits[i] * lanes[i];
      if (is_last && origin) {
        first = first - emitter.misalignment(emitter.at(position).rewrite(*origin), lanes[i]);
      }
      for (int part = 0; part < (is_last ? parts : 1); ++part) {
        for (int lane = 0; lane < lanes[i]; ++lane) {
          position[axes[i].var] = first + axes[i].extent / parts * part + lane;
          longer.push_back(position);
        }
      }
    }
    positions = std::move(longer);
  }
  return positions;
}

Tiling tile(Emitter& emitter, std::vector<Axis> axes, const std::vector<Effect>& effects,
            TilingOptions options) {
  return Tiler(emitter, std::move(axes), effects).run(options);
}

}  // namespace fusile::cuda
