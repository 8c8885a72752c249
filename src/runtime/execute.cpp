#include "runtime/execute.h"

#include <chrono>

#include "runtime/exposure.h"
#include "runtime/pool.h"
#include "runtime/stats.h"

namespace fusile::runtime {
namespace {

// The largest temporary that goes in the arena. On the CPU a larger one is allocated separately, so
// that outputs can reuse its memory once it is dead. On a GPU that would cost a call to the
// caller's allocator, so the limit only keeps the arena's size from overflowing.
constexpr int64_t kMostInCpuArena = int64_t{4} << 20;
constexpr int64_t kMostInGpuArena = int64_t{1} << 40;

double real_value(const Argument& argument) {
  const auto* integer = std::get_if<int64_t>(&argument);
  return integer != nullptr ? static_cast<double>(*integer) : std::get<double>(argument);
}

class Execution {
 public:
  Execution(const PreparedPlan& prepared, std::span<const int64_t> values,
            std::span<const Argument> arguments, std::span<void* const> frozen,
            const Device& device, Caller& caller)
      : prepared_(prepared),
        plan_(prepared.plan()),
        values_(values),
        arguments_(arguments),
        device_(device),
        caller_(caller),
        memory_(plan_.buffers.size()) {
    for (size_t i = 0; i < frozen.size(); ++i) {
      if (frozen[i] != nullptr) memory_[i] = {Memory::Owner::Others, frozen[i]};
    }
  }

  void run(std::vector<double>* seconds) {
    seconds_ = seconds;
    make_arena();
    make_scratch();
    const bool replays = can_replay();
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const PreparedPlan::StepUse& use = prepared_.steps()[i];
      if (replays && use.replay) {
        replay(i);
        i += use.run_length - 1;
        continue;
      }
      std::visit([&](const auto& step) { run_step(step, use); }, plan_.steps[i]);
      for (const int buffer : use.last_uses) release(buffer);
    }
    for (const int buffer : plan_.outputs) address_of(buffer);  // empty ones are in no step
  }

 private:
  struct Memory {
    enum class Owner : uint8_t { Nobody, Others, Caller, Pool };
    Owner owner = Owner::Nobody;
    void* address = nullptr;
    PooledMemory pooled{};
  };

  void make_arena() {
    const bool is_gpu = !caller_.place.is_host() || device_.is_simulated();
    const auto arena = prepared_.arena(values_, is_gpu ? kMostInGpuArena : kMostInCpuArena);
    const auto& [_, members, layout, member_bytes] = *arena;
    if (members.empty()) return;
    count(Stat::TemporaryBytes, member_bytes);
    const Tensor whole{
        nullptr, ir::DType::U8, {static_cast<int64_t>(layout.bytes)}, {1}, caller_.place};
    if (caller_.place.is_host()) arena_ = pooled_memory(layout.bytes);
    void* const start =
        arena_ ? arena_.get() : caller_.allocate(static_cast<int>(memory_.size()), whole);
    for (size_t i = 0; i < members.size(); ++i)
      memory_[members[i]] = {Memory::Owner::Others, static_cast<char*>(start) + layout.offsets[i]};
  }

  void make_scratch() {
    size_t most = 0;
    for (size_t i = 0; !device_.is_asynchronous() && i < plan_.steps.size(); ++i) {
      if (const auto* launch = std::get_if<Launch>(&plan_.steps[i]))
        most = std::max(most, launch->executable->scratch_bytes(sizes_of(prepared_.steps()[i])));
    }
    if (most > 0) scratch_memory_ = pooled_memory(most);
    scratch_ = {static_cast<std::byte*>(scratch_memory_.get()), most};
  }

  /// The result is valid until the next call.
  std::span<const int64_t> sizes_of(const PreparedPlan::StepUse& use) {
    sizes_.clear();
    for (const Slot slot : use.sizes) sizes_.push_back(values_[slot]);
    return sizes_;
  }

  /// The result is valid until the next call. Adds the buffers to `exposure` if the device is
  /// simulated.
  LaunchArguments arguments_of(const Launch& step, const PreparedPlan::StepUse& use,
                               Exposure& exposure) {
    addresses_.clear();
    for (const int buffer : step.buffers) addresses_.push_back(address_of(buffer));
    reals_.clear();
    for (const int argument : step.reals) reals_.push_back(real_value(arguments_[argument]));
    if (device_.is_simulated()) {
      for (const int buffer : step.buffers) exposure.add(extent_of(tensor_of(buffer)));
    }
    return {addresses_, sizes_of(use), reals_, caller_.stream, scratch_};
  }

  void run_step(const Launch& step, const PreparedPlan::StepUse& use) {
    Exposure exposure(device_);
    const LaunchArguments arguments = arguments_of(step, use, exposure);
    const auto run = [&] { launch(*step.executable, arguments); };
    count(Stat::Launches);
    timed([&] { caller_.traces ? caller_.trace(step, run) : run(); });
  }

  void launch(const Executable& executable, const LaunchArguments& arguments) {
    if (device_.is_asynchronous() || executable.is_brief(arguments.sizes)) {
      executable.launch(arguments);
    } else {
      caller_.run_detached([&] { executable.launch(arguments); });
    }
  }

  void run_step(const Call& step, const PreparedPlan::StepUse& use) {
    std::vector<Tensor> operands;
    operands.reserve(step.operands.size());
    for (size_t i = 0; i < step.operands.size(); ++i) {
      operands.push_back(view_of(step.operands[i].buffer, use.operands[i]));
    }
    const std::vector<int64_t> sizes = values_of(use.sizes);
    const Callee* native = caller_.native(step.callee);

    std::vector<Tensor> results(step.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (step.results[i] < 0) continue;
      if (native != nullptr) address_of(step.results[i]);
      results[i] = tensor_of(step.results[i]);
    }

    if (native != nullptr) {
      const auto run = [&] { (*native)(operands, sizes, results, caller_.stream); };
      timed([&] { caller_.run_detached(run); });
      return;
    }
    timed([&] { caller_.call(step, operands, sizes, results); });
    for (size_t i = 0; i < results.size(); ++i) {
      if (step.results[i] < 0) continue;
      memory_[step.results[i]] = {Memory::Owner::Caller, results[i].data};
      count_if_temporary(step.results[i], extent_of(results[i]).bytes);
    }
  }

  /// Tracing and timing need the steps to be launched one by one.
  bool can_replay() const {
    return caller_.replays && !caller_.traces && seconds_ == nullptr &&
           device_.can_replay(caller_.stream);
  }

  /// Queues the run of launches that starts at step `first`, as one graph.
  void replay(size_t first) {
    const auto run =
        std::span(prepared_.steps()).subspan(first, prepared_.steps()[first].run_length);
    Exposure exposure(device_);
    LaunchList launches;
    for (size_t i = 0; i < run.size(); ++i) {
      const auto& step = std::get<Launch>(plan_.steps[first + i]);
      launches.add(*step.executable, arguments_of(step, run[i], exposure));
    }
    const auto make_graph = [&](const LaunchList& list) { return device_.make_graph(list); };
    const auto queue = [&] {
      run[0].replay->launch(std::move(launches), caller_.stream, make_graph);
    };
    count(Stat::Launches, std::ssize(run));
    device_.is_asynchronous() ? queue() : caller_.run_detached(queue);
    // Release only after queueing. Otherwise another thread could be given this memory and queue
    // work on it ahead of ours.
    for (const PreparedPlan::StepUse& use : run) {
      for (const int buffer : use.last_uses) release(buffer);
    }
  }

  template <class Work>
  void timed(const Work& work) {
    if (seconds_ == nullptr) return work();
    using Clock = std::chrono::steady_clock;
    device_.synchronise(caller_.stream);
    const auto start = Clock::now();
    work();
    device_.synchronise(caller_.stream);
    seconds_->push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }

  /// Allocates or borrows the buffer at its first use.
  void* address_of(int buffer) {
    Memory& memory = memory_[buffer];
    if (memory.owner == Memory::Owner::Nobody) {
      memory = is_argument(buffer) ? borrow(buffer) : allocate(buffer);
    }
    return memory.address;
  }

  Memory borrow(int buffer) {
    const Tensor& tensor = argument_of(buffer);
    if (tensor.place == caller_.place) return {Memory::Owner::Others, tensor.data};

    // A 0-d tensor on the host, in a call that runs on a GPU.
    void* copy = caller_.allocate(buffer, {.dtype = tensor.dtype, .place = caller_.place});
    const std::span value(static_cast<const std::byte*>(tensor.data), ir::bytes(tensor.dtype));
    device_.store(copy, value, caller_.stream);
    return {Memory::Owner::Caller, copy};
  }

  Memory allocate(int buffer) {
    const Tensor layout = tensor_of(buffer);
    const size_t bytes = extent_of(layout).bytes;
    count_if_temporary(buffer, bytes);

    // On a GPU the caller's allocator already has a pool, which is aware of streams and graphs.
    const PreparedPlan::BufferUse& use = prepared_.buffers()[buffer];
    if (use.is_output || use.is_in_call || !caller_.place.is_host()) {
      return {Memory::Owner::Caller, caller_.allocate(buffer, layout)};
    }
    Memory memory{.owner = Memory::Owner::Pool, .pooled = pooled_memory(bytes)};
    memory.address = memory.pooled.get();
    return memory;
  }

  void release(int buffer) {
    if (memory_[buffer].owner == Memory::Owner::Caller) caller_.release(buffer);
    memory_[buffer] = {};
  }

  void count_if_temporary(int buffer, size_t bytes) const {
    if (prepared_.buffers()[buffer].is_output) return;
    count(Stat::TemporaryBytes, static_cast<int64_t>(bytes));
  }

  bool is_argument(int buffer) const {
    return plan_.buffers[buffer].source == Buffer::Source::Argument;
  }

  const Tensor& argument_of(int buffer) const {
    return std::get<Tensor>(arguments_[plan_.buffers[buffer].argument]);
  }

  /// The whole buffer; its address is null until it has one.
  Tensor tensor_of(int buffer) const {
    if (is_argument(buffer)) return argument_of(buffer);
    const PreparedPlan::Layout& layout = prepared_.buffers()[buffer].layout;
    return {memory_[buffer].address, plan_.buffers[buffer].dtype, values_of(layout.shape),
            values_of(layout.strides), caller_.place};
  }

  Tensor view_of(int buffer, const PreparedPlan::Layout& layout) {
    Tensor view{address_of(buffer),      plan_.buffers[buffer].dtype,
                values_of(layout.shape), values_of(layout.strides),
                caller_.place,           /*writable=*/false};
    if (!is_empty(view)) {
      view.data = static_cast<char*>(view.data) + values_[layout.offset] * ir::bytes(view.dtype);
    }
    return view;
  }

  std::vector<int64_t> values_of(const std::vector<Slot>& slots) const {
    std::vector<int64_t> values(slots.size());
    for (size_t i = 0; i < slots.size(); ++i) values[i] = values_[slots[i]];
    return values;
  }

  const PreparedPlan& prepared_;
  const Plan& plan_;
  std::span<const int64_t> values_;
  std::span<const Argument> arguments_;
  const Device& device_;
  Caller& caller_;
  std::vector<Memory> memory_;
  PooledMemory arena_, scratch_memory_;
  std::span<std::byte> scratch_;
  std::vector<void*> addresses_;  // this and the next two are for the current launch
  std::vector<int64_t> sizes_;
  std::vector<double> reals_;
  std::vector<double>* seconds_ = nullptr;
};

}  // namespace

void execute(const PreparedPlan& plan, std::span<const int64_t> values,
             std::span<const Argument> arguments, std::span<void* const> frozen,
             const Device& device, Caller& caller, std::vector<double>* seconds) {
  caller.plan = &plan.plan();
  Execution(plan, values, arguments, frozen, device, caller).run(seconds);
}

}  // namespace fusile::runtime
