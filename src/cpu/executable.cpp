#include "cpu/executable.h"

#include <atomic>

#include "cpu/library.h"
#include "cpu/tuning.h"
#include "embedded/kPrelude.h"
#include "embedded/kPreludeMath.h"
#include "embedded/kPreludeMatmul.h"
#include "embedded/kPreludeMatmulRoutine.h"
#include "embedded/kPreludeTranspose.h"
#include "runtime/archive.h"
#include "runtime/per_process.h"
#include "runtime/shared_table.h"
#include "runtime/workers.h"
#include "support/error.h"

namespace fusile::cpu {

FUSILE_FIELDS(Check, kind, context)

namespace {

Check check_for(const kernel::Instr& instr) {
  using enum Check::Kind;
  const bool is_bound = instr.kind == kernel::Instr::Kind::Bound;
  return {is_bound ? Index : (instr.op == ir::Op::Div ? Division : Value),
          instr.context ? *instr.context : ""};
}

std::vector<std::string_view> routine_prelude() {
  return {kPrelude, kPreludeTranspose, kPreludeMatmul, kPreludeMatmulRoutine};
}

}  // namespace

Executable::Executable(Code code)
    : routine_sources(std::move(code.routines)),
      uses_math_(code.uses_math),
      uses_transposes_(code.uses_transposes),
      packs_(code.packs) {
  name = std::move(code.name);
  schedule = std::move(code.schedule);
  source = std::move(code.source);
  packings = std::move(code.packings);
  only_packed = std::move(code.only_packed);
  uses_blocks = code.uses_blocks;
  for (const kernel::Instr& instr : code.checks) checks.push_back(check_for(instr));
  sizes = std::move(code.sizes);
  sizes.insert(sizes.end(), {code.items, code.grain,
                             code.operations / tuning().operations_per_thread, code.scratch_bytes});
}

void Executable::transfer(runtime::Archive& archive) {
  archive(name, schedule, source, uses_math_, uses_transposes_, uses_blocks, packs_,
          routine_sources, checks);
}

void Executable::load() {
  libraries_.resize(1 + routine_sources.size());
  const auto load_library = [&](size_t i) {
    libraries_[i] = runtime::per_process<runtime::SharedTable<Library>>().get(
        toolchain_.command_line() + (i == 0 ? source : routine_sources[i - 1]),
        [&] { return Library(i == 0 ? *build_kernel() : *build_routine(i - 1)); });
  };
  // The first kernel that needs a routine would otherwise wait for two compilers in turn.
  routine_sources.empty()
      ? load_library(0)
      : runtime::run_in_parallel(libraries_.size(), load_library, check_interrupt);
  entry = reinterpret_cast<Entry>(libraries_[0]->symbol("kernel"));
  for (size_t i = 1; i < libraries_.size(); ++i) {
    // Equal kernels share a library, so others may be loading it, with the same address.
    void*& address = static_cast<void**>(libraries_[0]->symbol("shared_routines"))[i - 1];
    std::atomic_ref<void*>(address).store(libraries_[i]->symbol("routine"));
  }
}

std::shared_ptr<const std::string> Executable::build_kernel() const {
  if (packs_) return toolchain_.build(name, routine_prelude(), source);
  std::vector<std::string_view> prelude{kPrelude};
  if (uses_math_) prelude.push_back(kPreludeMath);
  if (uses_transposes_) prelude.push_back(kPreludeTranspose);
  if (uses_blocks) prelude.push_back(kPreludeMatmul);
  return toolchain_.build(name, prelude, source);
}

std::shared_ptr<const std::string> Executable::build_routine(size_t i) const {
  return toolchain_.build("matmul_routine", routine_prelude(), routine_sources[i]);
}

std::unique_ptr<runtime::Executable> make_executable(Code code) {
  return std::make_unique<Executable>(std::move(code));
}

Vectors host_vectors() {
  const InstructionSet chosen = instruction_set();
  return {chosen.vector_bytes, chosen.vector_registers};
}

}  // namespace fusile::cpu
