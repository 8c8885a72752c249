#include "model/read_plan.h"

#include <algorithm>
#include <set>

namespace fusile::model {
namespace {

using Source = runtime::Buffer::Source;
using sym::Expr;

class PlanReader {
 public:
  PlanReader(const ModelFile& file, const Target& target, const runtime::Arithmetic& arithmetic,
             const KernelLoader& load)
      : file_(file), target_(target), load_(load) {
    using Op = runtime::Arithmetic::Instruction::Op;
    for (Slot slot = 0; slot < arithmetic.slot_count(); ++slot) {
      const Slot position = slot - arithmetic.symbol_count();
      if (position >= 0 && arithmetic.instructions()[position].op == Op::Constant) {
        slots_.emplace_back(arithmetic.instructions()[position].k);
      } else {
        slots_.emplace_back(sym::Symbol{sym::Symbol::Kind::Size, slot});
      }
    }
  }

  runtime::Plan read(const Plan& stored) && {
    for (const Buffer& buffer : stored.buffers) plan_.buffers.push_back(read(buffer));
    for (const Launch& launch : stored.preparations) add_preparation(read(launch));
    for (const Launch& launch : stored.steps) add_step(read(launch));
    read_outputs(stored);
    return std::move(plan_);
  }

 private:
  std::vector<Expr> read(const std::vector<Slot>& slots) const {
    std::vector<Expr> list;
    list.reserve(slots.size());
    for (const Slot slot : slots) {
      file_.expect_within(slot, slots_.size());
      list.push_back(slots_[slot]);
    }
    return list;
  }

  Parameter::Kind kind_of_argument(int number) const {
    file_.expect_within(number, file_.interface.parameters.size());
    return file_.interface.parameters[number].kind;
  }

  runtime::Buffer read(const Buffer& stored) const {
    constexpr std::array kSources{Source::Argument, Source::Weight, Source::Prepared,
                                  Source::Fresh};
    file_.expect_within(stored.source, kSources.size());
    const std::optional<ir::DType> dtype = ir::dtype_named(stored.dtype);
    file_.expect(
        dtype && stored.shape.size() == stored.strides.size() && stored.shape.size() <= kMostRank,
        "a buffer has no layout");
    runtime::Buffer buffer{kSources[stored.source], stored.number, dtype.value(),
                           read(stored.shape), read(stored.strides)};
    if (buffer.source == Source::Argument) {
      file_.expect(kind_of_argument(stored.number) == Parameter::Kind::Tensor,
                   "a number is used as a tensor");
    }
    if (buffer.source == Source::Weight) file_.expect_within(stored.number, target_.weights.size());
    file_.expect(
        !buffer.is_frozen() || (are_constant(buffer.shape) && are_constant(buffer.strides)),
        "a weight's size is not fixed");
    return buffer;
  }

  runtime::Launch read(const Launch& stored) const {
    file_.expect_within(stored.kernel, target_.kernels.size());
    for (const int buffer : stored.buffers) file_.expect_within(buffer, plan_.buffers.size());
    for (const int buffer : stored.written) {
      file_.expect(std::ranges::count(stored.buffers, buffer) > 0,
                   "a launch writes a buffer that it is not given");
    }
    for (const int real : stored.reals) {
      file_.expect(kind_of_argument(real) != Parameter::Kind::Tensor,
                   "a tensor is used as a number");
    }
    runtime::Launch launch{load_(stored), stored.buffers, stored.reals, stored.written};
    launch.executable->name = target_.kernels[stored.kernel].name;
    launch.executable->sizes = read(stored.sizes);
    return launch;
  }

  void add_preparation(runtime::Launch launch) {
    bool fits = are_constant(launch.executable->sizes) && launch.reals.empty();
    for (const int buffer : launch.written)
      fits &= plan_.buffers[buffer].source == Source::Prepared && prepared_.insert(buffer).second;
    for (const int buffer : launch.buffers)
      fits &= plan_.buffers[buffer].source == Source::Weight || prepared_.contains(buffer);
    file_.expect(fits, "a preparation does not depend on weights alone");
    plan_.preparations.push_back(std::move(launch));
  }

  void add_step(runtime::Launch launch) {
    for (const int buffer : launch.buffers) {
      file_.expect(plan_.buffers[buffer].source != Source::Prepared || prepared_.contains(buffer),
                   "a step reads a weight that is never prepared");
    }
    plan_.steps.emplace_back(std::move(launch));
  }

  void read_outputs(const Plan& stored) {
    const std::vector<Port>& ports = file_.manifest.outputs;
    bool fits =
        stored.outputs.size() + stored.size_outputs.size() == ports.size() &&
        std::set(stored.outputs.begin(), stored.outputs.end()).size() == stored.outputs.size();
    for (const int buffer : stored.outputs) {
      file_.expect_within(buffer, plan_.buffers.size());
      fits &= plan_.buffers[buffer].source == Source::Fresh;
    }
    file_.expect(fits, "a plan does not give the model's outputs");
    plan_.outputs = stored.outputs;
    plan_.size_outputs = read(stored.size_outputs);
  }

  static bool are_constant(const std::vector<Expr>& list) {
    return std::ranges::all_of(list, &Expr::is_constant);
  }

  const ModelFile& file_;
  const Target& target_;
  const KernelLoader& load_;
  std::vector<Expr> slots_;
  runtime::Plan plan_;
  std::set<int> prepared_;  // buffers, so far
};

}  // namespace

runtime::Plan read_plan(const ModelFile& file, const Target& target, const Plan& stored,
                        const runtime::Arithmetic& arithmetic, const KernelLoader& load) {
  return PlanReader(file, target, arithmetic, load).read(stored);
}

}  // namespace fusile::model
