// The emitter's loads and stores.
#include <algorithm>

#include "cuda/emitter.h"

namespace fusile::cuda {

using kernel::Instr;

namespace {

/// Whether two adjacent loads make up three quarters of a vector. NVRTC would merge them into a
/// whole vector, whose last quarter may lie outside the tensor.
bool are_three_quarters(const std::vector<Access>& first, const std::vector<Access>& second) {
  return first.size() == 2 * second.size() && first[0].slot == second[0].slot &&
         first[0].offset + std::ssize(first) == second[0].offset;
}

}  // namespace

Access Emitter::access(Point& point, const kernel::Effect& effect) {
  const kernel::Effect here = point.rewrite(effect);
  return {here.slot,    here.offset,   inside(point),
          {here.value}, here.combiner, here.kind == kernel::Effect::Kind::Scatter};
}

std::vector<std::vector<Access>> Emitter::into_vectors(std::vector<Access> accesses) const {
  for (Access& access : accesses) {
    for (const auto& [symbol, difference] : misalignments_) {
      access.offset = sym::substitute(access.offset, symbol, difference);
    }
  }
  return join_accesses(std::move(accesses), buffers_, alignment);
}

bool Emitter::is_zero_unless(Id value, const When& when) {
  const Instr& instr = body_[value];
  if (instr.kind == Instr::Kind::Apply && instr.op == ir::Op::Cast) {
    return is_zero_unless(instr.args[0], when);
  }
  const auto loaded = loaded_when_.find(value);
  const std::optional<When> claims = loaded != loaded_when_.end() ? tidy(when) : std::nullopt;
  return claims && unproved(*claims, loaded->second).empty();
}

void Emitter::write_loads(const std::vector<Id>& loads) {
  std::vector<Access> accesses;
  for (const Id id : loads) {
    const Instr& load = body_[id];
    if (std::optional<When> when = tidy(load.when)) {
      accesses.push_back({load.slot, load.index, std::move(*when), {id}});
    } else {
      scope_.names[id] = spell({load.dtype, 0});
    }
  }
  const auto vectors = into_vectors(merge_loads(std::move(accesses), facts_));
  for (size_t i = 0; i < vectors.size(); ++i) {
    write_load(vectors[i], i > 0 && are_three_quarters(vectors[i - 1], vectors[i]));
  }
}

void Emitter::write_load(const std::vector<Access>& vector, bool keep_apart) {
  const std::string loaded = fresh("a"), from = address(vector[0], keep_apart);
  const When all = when_all(vector).value(), any = when_any(vector);
  if (all.empty()) {
    line("const auto {} = load<{}>({});", loaded, vector.size(), from);
  } else {
    line("Vec<{}, {}> {}{};", type_name(buffers_[vector[0].slot].dtype), vector.size(), loaded,
         "{}");
    line("if ({}) {} = load<{}>({});", text(all), loaded, vector.size(), from);
  }
  if (!std::ranges::is_permutation(all, any)) {
    line("else if ({}) {} = load_some({}, {});", text(any), loaded, from, each_condition(vector));
  }
  for (size_t i = 0; i < vector.size(); ++i) {
    for (const Id id : vector[i].values) {
      scope_.names[id] = format("{}[{}]", loaded, i);
      loaded_when_[id] = vector[i].when;
    }
  }
}

void Emitter::store(std::vector<Access> accesses, std::vector<Id> values) {
  std::erase_if(accesses, [&](Access& access) {
    const std::optional<When> when = tidy(access.when);
    if (when) access.when = *when;
    return !when;
  });
  for (Access& access : accesses) {
    // `pack` narrows two floats at a time.
    const Instr& value = body_[access.values[0]];
    if (ir::is_narrow_float(value.dtype) && value.kind == Instr::Kind::Apply &&
        value.op == ir::Op::Cast && body_[value.args[0]].dtype == ir::DType::F32) {
      access.values = value.args;
    }
    const std::vector<Id> used =
        operands(kernel::Effect{.value = access.values[0], .offset = access.offset});
    values.insert(values.end(), used.begin(), used.end());
  }
  compute(values);
  for (const auto& vector : into_vectors(std::move(accesses))) {
    write_store(vector);
  }
}

void Emitter::write_store(const std::vector<Access>& vector) {
  const std::string to = address(vector[0]);
  const When all = when_all(vector).value(), any = when_any(vector);
  const std::string guard = all.empty() ? "" : format("if ({}) ", text(all));
  const std::string values = join(vector, ", ", [&](const Access& a) { return name(a.values[0]); });
  if (vector[0].combiner) {
    return line("{}{}<{}>({}, {});", guard, kernel.deterministic ? "combine" : "combine_atomically",
                combiner_name(*vector[0].combiner), to, values);
  }
  const std::string packed =
      format("pack<{}>({})", type_name(buffers_[vector[0].slot].dtype), values);
  const std::string place = vector[0].may_collide ? format("contended({})", to) : to;
  line("{}store({}, {});", guard, place, packed);
  if (!std::ranges::is_permutation(all, any)) {
    line("else if ({}) store_some({}, {}, {});", text(any), place, packed, each_condition(vector));
  }
}

// The varying part is added to the pointer first, so that accesses that differ by a size share that
// sum. The constant comes last, and becomes the instruction's immediate offset.
std::string Emitter::address(const Access& access, bool is_opaque) {
  const Expr fixed = parts_of(access.offset)[0].coefficient;
  std::string sum = format("b{}", access.slot);
  for (const Expr& part :
       {access.offset - fixed, without_constant(fixed), Expr(fixed.constant_part())}) {
    if (part != 0) sum += " + " + printer_.operand(part);
  }
  return is_opaque ? sum + " + opaque_zero()" : sum;
}

std::string Emitter::each_condition(const std::vector<Access>& vector) {
  return join(vector, ", ", [&](const Access& access) { return text(access.when); });
}

}  // namespace fusile::cuda
