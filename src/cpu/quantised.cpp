#include "cpu/quantised.h"

#include <algorithm>

#include "cpu/function.h"
#include "cpu/instruction_set.h"
#include "cpu/routine.h"
#include "cpu/target.h"
#include "cpu/tuning.h"
#include "sym/simplify.h"

namespace fusile::cpu {
namespace {

using ir::DType;
using ir::Op;
using kernel::Contraction;
using kernel::Instr;
using kernel::Kernel;
using kernel::Quantised;

/// The offsets and conditions in a value.
std::vector<Expr> indices_in(const kernel::Body& body, std::optional<Id> value) {
  std::vector<Expr> indices;
  for (const Id id : value ? needed(body, *value) : std::vector<Id>()) {
    indices.push_back(body[id].index);
    for (const sym::Cond& cond : body[id].when) indices.push_back(cond.expr);
  }
  return indices;
}

/// Whether B is one matrix, which is the same at every launch.
bool is_frozen(const Kernel& kernel, const kernel::Tiles& tiles, const Contraction& c) {
  for (const Id id : needed(kernel.body, c.b.value)) {
    const Instr& instr = kernel.body[id];
    if (instr.kind == Instr::Kind::Scalar || instr.kind == Instr::Kind::Row ||
        (instr.kind == Instr::Kind::Load && !kernel.buffers[instr.slot].is_frozen)) {
      return false;
    }
  }
  const auto is_own = [&](sym::Symbol symbol) {
    return symbol.kind == sym::Symbol::Kind::Data || symbol == c.depth.var ||
           std::ranges::count(tiles.columns, symbol, &Axis::var) > 0;
  };
  return count(tiles.columns).is_constant() && c.terms.is_constant() &&
         std::ranges::all_of(indices_in(kernel.body, c.b.value), [&](const Expr& index) {
           return std::ranges::all_of(index.symbols(), is_own);
         });
}

/// Whether the scale and the zero point stay the same within each group of `terms` terms.
bool has_groups_of(int64_t terms, const Kernel& kernel, const Contraction& c, const Quantised& q) {
  const sym::Symbol within{sym::Symbol::Kind::Loop, kernel.loop_count};
  sym::Facts facts;
  facts.bound(c.depth.var, c.terms / terms);
  facts.bound(within, terms);
  const auto moves = [&](const Expr& index) {
    const Expr split = sym::substitute(index, c.depth.var, c.depth.var * terms + within);
    return sym::simplify(split, facts).uses(within);
  };
  return std::ranges::none_of(indices_in(kernel.body, q.scale), moves) &&
         std::ranges::none_of(indices_in(kernel.body, q.zero), moves);
}

bool has_vnni() { return instruction_set().dots_bytes || tuning().emulates_dots; }

/// A scale or a zero point is packed in its own type if that has 16 bits or fewer, and otherwise as
/// float32.
DType packed_type(const kernel::Body& body, std::optional<Id> value) {
  if (!value) return DType::I8;
  return ir::bytes(body[*value].dtype) <= 2 ? body[*value].dtype : DType::F32;
}

/// Writes a plain map that stores `steps` values for each column of B, a panel at a time. Columns
/// past the last repeat it.
class PanelPacker {
 public:
  PanelPacker(const Kernel& from, const kernel::Side& columns, const Contraction& c, int64_t steps)
      : from_(from), body_(from.body), columns_(columns), depth_(c.depth.var) {
    const int64_t panel = panel_columns(DType::F32);
    for (const Expr& extent : {ceil_div(count(columns), panel), Expr(steps), Expr(panel)})
      kernel_.outer.push_back({{sym::Symbol::Kind::Loop, kernel_.loop_count++}, extent});
    facts_ = facts_of(kernel_, no_sizes_);
  }

  kernel::Builder& builder() { return builder_; }
  Expr step() const { return kernel_.outer[1].var; }

  /// A value of the contraction's kernel, at this term of the current column.
  Id at(Id value, const Expr& term) {
    for (const Id id : needed(body_, value)) {
      if (body_[id].kind != Instr::Kind::Load) continue;
      const int slot = from_.body[id].slot;
      if (std::ranges::count(sources_, slot) == 0) {
        sources_.push_back(slot);
        kernel_.buffers.push_back(from_.buffers[slot]);
      }
      body_[id].slot = static_cast<int>(std::ranges::find(sources_, slot) - sources_.begin());
    }
    std::map<sym::Symbol, Expr> point{{depth_, term}};
    const Axis &panel = kernel_.outer[0], &lane = kernel_.outer[2];
    Expr rest = min(panel.var * lane.extent + lane.var, count(columns_) - 1);
    for (size_t i = columns_.size(); i-- > 0; rest = rest / columns_[i].extent)
      point[columns_[i].var] = i == 0 ? rest : rest % columns_[i].extent;
    const auto here = [&](sym::Symbol var) { return point.contains(var) ? point[var] : var; };
    return kernel::Rewriter(body_, builder_, here, facts_)(value);
  }

  runtime::Packing finish(Id value, sym::Oracle& oracle) {
    const DType dtype = builder_[value].dtype;
    const Expr elements = count(kernel_.outer);
    kernel_.stages = {{{},
                       {{Effect::Kind::Store, value, static_cast<int>(sources_.size()),
                         flat_index(kernel_.outer)}}}};
    kernel_.buffers.push_back({.id = -1, .dtype = dtype, .written = true, .reach = elements});
    return {sources_, elements.constant_part() * ir::bytes(dtype),
            target().generate(kernel_, oracle, 0)};
  }

 private:
  const Kernel& from_;
  kernel::Body body_;  // a copy of `from_.body`, with buffer slots renumbered for the new kernel
  const kernel::Side& columns_;
  sym::Symbol depth_;
  sym::Facts no_sizes_, facts_;
  std::vector<int> sources_;
  Kernel kernel_{.name = "pack"};
  kernel::Builder builder_{kernel_.body};
};

}  // namespace

std::optional<QuantisedOperands> find_quantised(const Kernel& kernel, const kernel::Tiles& tiles,
                                                const Contraction& c) {
  // A masked block may not start at a panel boundary, nor a masked slice at a chunk boundary.
  const auto is_plain = [](const Contraction& any) {
    return any.a.mask.is_empty() && any.b.mask.is_empty() && any.a.nested.empty() &&
           any.b.nested.empty() && any.folds.empty() && any.cross_sums.empty();
  };
  if (c.b.matrix || !std::ranges::all_of(tiles.contractions, is_plain) ||
      !is_frozen(kernel, tiles, c)) {
    return std::nullopt;
  }
  const std::optional<Quantised> b = as_quantised(kernel.body, c.b.value);
  const int64_t terms = c.terms.constant_part();
  if (!b || terms % kQuantisedChunk != 0) return std::nullopt;
  int64_t group = terms;
  while (group > 0 && (terms % group != 0 || !has_groups_of(group, kernel, c, *b)))
    group -= kQuantisedChunk;
  if (group == 0) return std::nullopt;

  std::optional<Quantised> a = as_quantised(kernel.body, c.a.value);
  const bool multiplies_bytes = has_vnni() || host_vectors().bytes >= 32;
  if (a && (!multiplies_bytes || !has_groups_of(terms, kernel, c, *a))) a.reset();
  return QuantisedOperands{*b, group, a};
}

std::array<runtime::Packing, 3> pack_quantised(const Kernel& kernel, const kernel::Side& columns,
                                               const Contraction& c,
                                               const QuantisedOperands& operands,
                                               sym::Oracle& oracle) {
  const Quantised& q = operands.b;
  const int64_t terms = c.terms.constant_part();
  const auto pack_codes = [&] {
    const int in_word = 32 / q.bits;
    PanelPacker packer(kernel, columns, c, terms / in_word);
    kernel::Builder& b = packer.builder();
    const auto number = [&](int64_t n) {
      return b.constant(ir::Literal::of_integer(DType::I32, n));
    };
    Id word = number(0);
    for (int i = 0; i < in_word; ++i) {
      const Id given = b.cast(packer.at(q.codes, packer.step() * in_word + i), DType::I32);
      const Id code = b.apply(Op::Sub, DType::I32, {given, number(q.lowest)});
      const Id placed = b.apply(Op::Shl, DType::I32, {code, number(i % 4 * 8 + i / 4 * 4)});
      word = b.apply(Op::BitOr, DType::I32, {word, placed});
    }
    return packer.finish(word, oracle);
  };
  const auto pack_groups = [&](std::optional<Id> value, int64_t otherwise) {
    PanelPacker packer(kernel, columns, c, terms / operands.group);
    const DType type = packed_type(kernel.body, value);
    kernel::Builder& b = packer.builder();
    return packer.finish(value ? b.cast(packer.at(*value, packer.step() * operands.group), type)
                               : b.constant(ir::Literal::of_integer(type, otherwise)),
                         oracle);
  };
  return {pack_codes(), pack_groups(q.scale, 1), pack_groups(q.zero, 0)};
}

std::string quantised_routine_source(const kernel::Body& body, const Contraction& c,
                                     const QuantisedOperands& operands) {
  const Quantised& q = operands.b;
  Writer out;
  out.open("namespace fs::matmul");
  out.line("static_assert(kQuantisedChunk == {} && kExpandedBytes == {});", kQuantisedChunk,
           kExpandedBytes);
  out.open("extern \"C\" void routine(const Product& given, char* scratch)");
  out.line("const auto& product = static_cast<const QuantisedProduct&>(given);");
  out.line("using B = QuantisedPanel<{}, {}, {}>;", q.bits, type_name(packed_type(body, q.scale)),
           type_name(packed_type(body, q.zero)));
  if (operands.a) {
    out.line("DecodingProduct<B, ByteDots<B, {}>>(product, scratch).run();",
             has_vnni() ? "true" : "false");
  } else {
    out.line("multiply_quantised_by_floats<B, {}, {}>(product, scratch);",
             dot_instruction(c.a.dtype, c.b.dtype).name, type_name(c.a.dtype));
  }
  out.close();
  out.close();
  return out.text();
}

}  // namespace fusile::cpu
