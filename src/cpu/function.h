// A CPU kernel while it is being written: its parameters, its scratch and its loop over items.
#pragma once

#include "cpu/executable.h"
#include "kernel/analysis.h"
#include "kernel/builder.h"
#include "kernel/sizes.h"
#include "support/text.h"

namespace fusile::cpu {

using kernel::Axis;
using kernel::Effect;
using kernel::Id;
using sym::Expr;

class Function {
 public:
  Function(kernel::Kernel& kernel, sym::Oracle& oracle);

  /// A new loop variable.
  Axis add_axis(const Expr& extent);
  /// One that is declared here with this value, which is not negative.
  Expr define(const std::string& value);
  Expr extent_of(sym::Symbol var) const;
  /// A buffer in the thread's scratch, aligned to 64 bytes. Returns its slot.
  int add_scratch(ir::DType dtype, const Expr& elements);
  bool is_scratch(int slot) const { return slot >= arguments_; }
  /// The name of a buffer's typed pointer.
  std::string pointer(int slot);
  /// The address of a packing's result.
  std::string add_packing(runtime::Packing packing);
  Id load(int slot, const Expr& offset);

  /// An index, as an operand.
  std::string print(const Expr& index);
  /// The name of a loop variable.
  static std::string name(sym::Symbol var) { return format("j{}", var.id); }

  /// Loops over the points of `axes` from number `begin` up to `end`, in row-major order.
  void for_each_point(std::span<const Axis> axes, const std::string& begin, const std::string& end,
                      const std::function<void()>& body);
  /// The same for the work items that the kernel is called with. Once for each function.
  void for_each_item(std::span<const Axis> axes, const std::function<void()>& body);

  /// Wraps `out` in the kernel's signature and declarations.
  Code finish(std::string schedule) &&;

  kernel::Kernel& kernel;
  sym::Oracle& oracle;
  sym::Facts facts;
  kernel::Builder builder;
  kernel::Dependence dependence;
  kernel::Sizes sizes;
  Writer out;
  /// Whether the data outgrows the caches, and the buffers that then get streaming stores.
  bool is_large = false;
  std::set<int> streamed;
  std::set<int>
      ragged;  // those of `streamed` that turn out to be written in pieces too short to stream
  Code code;   // `finish` fills in what the schedule has not

 private:
  int arguments_;
  std::map<sym::Symbol, Expr> added_extents_;
  std::set<int> named_;  // the slots that `pointer` has been asked for
  std::vector<Expr> scratch_offsets_;
};

/// The name of a type in generated code.
inline std::string_view type_name(ir::DType dtype) { return ir::info(dtype).code; }

}  // namespace fusile::cpu
