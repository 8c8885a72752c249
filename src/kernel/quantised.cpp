#include "kernel/quantised.h"

#include <algorithm>
#include <map>

#include "kernel/analysis.h"

namespace fusile::kernel {
namespace {

using Kind = Instr::Kind;

bool is(const Instr& instr, Op op) { return instr.kind == Kind::Apply && instr.op == op; }

/// Both ends are included.
struct Range {
  int64_t low, high;

  bool holds(const Range& other) const { return low <= other.low && other.high <= high; }
};

/// Types wider than 32 bits count as 33 bits wide. No range computed here exceeds that.
Range range_of(DType type) {
  const int64_t count = int64_t{1} << std::min(8 * ir::bytes(type), 33);
  const bool is_signed = ir::info(type).category == ir::Category::Signed;
  return is_signed ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

/// Value ranges of the integer instructions that a value needs. Unbounded 64-bit ones have no
/// entry.
class Ranges {
 public:
  Ranges(const Body& body, Id value) : body_(body) {
    for (const Id id : needed(body, value)) {
      const DType type = body[id].dtype;
      if (!ir::is_integer(type)) continue;
      const std::optional<Range> exact = unwrapped(body[id]);
      if (exact && range_of(type).holds(*exact)) {
        ranges_[id] = *exact;
      } else if (ir::bytes(type) < 8) {
        ranges_[id] = range_of(type);
      }
    }
  }

  std::optional<Range> of(Id id) const {
    const auto found = ranges_.find(id);
    return found != ranges_.end() ? std::optional(found->second) : std::nullopt;
  }

  bool may_wrap(Id id) const {
    const std::optional<Range> exact = unwrapped(body_[id]);
    return !exact || !range_of(body_[id].dtype).holds(*exact);
  }

 private:
  std::optional<Range> unwrapped(const Instr& instr) const {
    if (instr.kind == Kind::Constant) return {{instr.literal.integer(), instr.literal.integer()}};
    if (instr.kind != Kind::Apply) return std::nullopt;
    const std::optional<Range> a = of(instr.args[instr.op == Op::Where ? 1 : 0]);
    const std::optional<Range> b = of(instr.args.back());
    if (instr.op == Op::Cast) return a;
    if (instr.op == Op::BitAnd && b && b->low >= 0) return {{0, b->high}};
    if (!a || !b) return std::nullopt;
    if (instr.op == Op::Where) return {{std::min(a->low, b->low), std::max(a->high, b->high)}};
    if (instr.op == Op::Add) return {{a->low + b->low, a->high + b->high}};
    if (instr.op == Op::Sub) return {{a->low - b->high, a->high - b->low}};
    if (instr.op == Op::Shr && b->low == b->high && Range{0, 31}.holds(*b))
      return {{a->low >> b->low, a->high >> b->low}};
    return std::nullopt;
  }

  const Body& body_;
  std::map<Id, Range> ranges_;
};

class Matcher {
 public:
  Matcher(const Body& body, Id value)
      : body_(body), type_(body[value].dtype), ranges_(body, value) {}

  std::optional<Quantised> scaled(Id value) const {
    const Instr& instr = body_[unrounded(value)];
    if (!is(instr, Op::Mul) || !ir::is_float(instr.dtype)) return centred(value);
    for (const int i : {0, 1}) {
      if (std::optional<Quantised> found = centred(instr.args[i])) {
        found->scale = narrowest(instr.args[1 - i]);
        return found;
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<Quantised> centred(Id value) const {
    const Id id = unrounded(value);
    if (std::optional<Quantised> whole = codes(id)) return whole;
    const Instr& instr = body_[id];
    if (!is(instr, Op::Sub) || (ir::is_integer(instr.dtype) && ranges_.may_wrap(id)))
      return std::nullopt;
    std::optional<Quantised> found = codes(unrounded(instr.args[0]));
    if (found) found->zero = narrowest(instr.args[1]);
    return found;
  }

  /// Matches small integer codes. A difference of two tensors is left to `centred`: it may need 8
  /// bits where its first operand needs only 4.
  std::optional<Quantised> codes(Id id) const {
    constexpr Range kSmall{-256, 256};  // exact in every float of 16 bits
    const Instr& instr = body_[id];
    const std::optional<Range> range = ranges_.of(id);
    if (!range || !kSmall.holds(*range) || range->high - range->low > 255 ||
        instr.kind == Kind::Constant ||
        (is(instr, Op::Sub) && body_[instr.args[1]].kind != Kind::Constant &&
         !ranges_.may_wrap(id))) {
      return std::nullopt;
    }
    return Quantised{id, range->low, range->high - range->low < 16 ? 4 : 8};
  }

  /// Looks through casts to float32, and through roundings to the operand's own type.
  Id unrounded(Id id) const {
    while (true) {
      const Instr& instr = body_[id];
      const bool is_skipped = instr.kind == Kind::Round
                                  ? instr.literal.dtype == type_
                                  : is(instr, Op::Cast) &&
                                        (instr.dtype == type_ || instr.dtype == DType::F32) &&
                                        body_[instr.args[0]].dtype != DType::F64;
      if (!is_skipped) return id;
      id = instr.args[0];
    }
  }

  Id narrowest(Id id) const {
    const Instr& instr = body_[id];
    if (instr.kind != Kind::Round && !is(instr, Op::Cast)) return id;
    const Id source = narrowest(instr.args[0]);
    const DType from = body_[source].dtype;
    const DType to = instr.kind == Kind::Round ? instr.literal.dtype : instr.dtype;
    const bool is_exact = ir::is_integer(from) && ir::bytes(from) == 1
                              ? ir::bytes(to) > 1 && !(ir::is_integer(to) && ranges_.may_wrap(id))
                              : ir::is_narrow_float(from) && (to == from || to == DType::F32);
    return is_exact ? source : id;
  }

  const Body& body_;
  DType type_;
  Ranges ranges_;
};

}  // namespace

std::optional<Quantised> as_quantised(const Body& body, Id value) {
  const DType type = body[value].dtype;
  if (type != DType::F32 && type != DType::BF16 && type != DType::F16) return std::nullopt;
  return Matcher(body, value).scaled(value);
}

}  // namespace fusile::kernel
