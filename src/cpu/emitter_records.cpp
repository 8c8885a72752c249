// The emitter's accesses to short records, such as the rows of tiny matrices.
#include <algorithm>

#include "cpu/emitter.h"

namespace fusile::cpu {

using kernel::Instr;

std::optional<int64_t> Emitter::stride_of_fours(int slot, const Expr& offset) const {
  constexpr int64_t kLongest = 1 << 20;  // the prelude's steps have 32 bits
  if (lanes_.width < 4 || !lanes_.count.empty() || ir::bytes(f_.kernel.buffers[slot].dtype) != 4)
    return std::nullopt;
  const int64_t stride =
      f_.dependence.stride(offset, lanes_.var).value_or(0).constant().value_or(0);
  return 4 <= stride && stride <= kLongest ? std::optional(stride) : std::nullopt;
}

bool Emitter::load_four(Id id, std::span<const Id> others) {
  const auto is_plain = [](const Instr& instr) {
    return instr.kind == Instr::Kind::Load && instr.when.empty();
  };
  const Instr& first = f_.kernel.body[id];
  const auto stride = is_plain(first) ? stride_of_fours(first.slot, first.index) : std::nullopt;
  if (!stride) return false;
  std::vector<Id> four{id};
  for (int k = 1; k < 4; ++k) {
    const auto next = std::ranges::find_if(others, [&](Id other) {
      const Instr& load = f_.kernel.body[other];
      return is_plain(load) && load.slot == first.slot && load.index == first.index + k;
    });
    if (next == others.end()) return false;
    four.push_back(*next);
  }
  f_.code.uses_transposes = true;
  f_.out.line("V<{}, {}> four{}[4];", type_name(first.dtype), lanes_.width, id);
  f_.out.line("load_fours<{}>(four{}, {} + ({}), {});", lanes_.width, id, f_.pointer(first.slot),
              print(first.index), *stride);
  for (int k = 0; k < 4; ++k) give(four[k], format("four{}[{}]", id, k));
  return true;
}

int Emitter::store_records(std::span<const Effect> effects) {
  constexpr int kMostFields = 4;
  const Effect& first = effects[0];
  int fields = 0;
  while (fields < std::min<int64_t>(std::ssize(effects), kMostFields) &&
         effects[fields].kind == Effect::Kind::Store && effects[fields].slot == first.slot &&
         effects[fields].offset == first.offset + fields) {
    ++fields;
  }
  if (fields < 2 || lanes_.width == 1 || !lanes_.count.empty()) return 0;
  const std::optional<int64_t> stride =
      fields == 4 ? stride_of_fours(first.slot, first.offset) : std::nullopt;
  const bool is_dense = f_.dependence.stride(first.offset, lanes_.var) == Expr(fields) &&
                        f_.kernel.buffers[first.slot].dtype != ir::DType::Bool;
  if (!stride && !is_dense) return 0;

  f_.code.uses_transposes = true;
  f_.ragged.insert(first.slot);
  const std::string address = format("{} + ({})", f_.pointer(first.slot), print(first.offset));
  const std::string values = join(effects.first(fields), ", ", [&](const Effect& store) {
    return value(store.value, lanes_.width);
  });
  if (stride) {
    f_.out.line("store_fours<{}>({}, {}, {});", lanes_.width, address, *stride, values);
  } else {
    f_.out.line("store_interleaved({}, {});", address, values);
  }
  return fields;
}

}  // namespace fusile::cpu
