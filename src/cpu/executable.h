// A generated CPU kernel, and how it is built and loaded.
#pragma once

#include "cpu/launcher.h"
#include "cpu/toolchain.h"
#include "runtime/target.h"

namespace fusile::cpu {

/// The source defines a function `kernel` in namespace `fs`. See Launcher::Entry.
struct Code {
  std::string name, schedule, source;
  bool uses_math = false;        // whether the prelude needs its math functions
  bool uses_transposes = false;  // and its tile transposes
  bool uses_blocks = false;      // and what contractions need
  bool packs = false;            // and the routines' own code
  /// Sources of a function `routine`, each compiled once for all kernels that name it. The kernel's
  /// `shared_routines` get their addresses.
  std::vector<std::string> routines;
  std::vector<kernel::Instr> checks;  // its Bound and NonZero instructions
  std::vector<sym::Expr> sizes;
  sym::Expr items;  // how many work items there are
  /// If not 0, neighbouring items are cheaper together. A thread then takes its share in few
  /// pieces, each a multiple of this many items, or else in one.
  sym::Expr grain;
  sym::Expr operations;     // rough vector instructions in all, to judge whether threads pay
  sym::Expr scratch_bytes;  // for each thread, aligned to 64
  std::vector<runtime::Packing> packings;  // see Executable
  std::vector<int> only_packed;
};

class Library;

class Executable final : public Launcher {
 public:
  explicit Executable(Code code);

  void load() override;
  /// See Target::save.
  void transfer(runtime::Archive& archive);

  /// The bytes of shared libraries.
  std::shared_ptr<const std::string> build_kernel() const;
  std::shared_ptr<const std::string> build_routine(size_t i) const;

  std::vector<std::string> routine_sources;

 private:
  Toolchain toolchain_;
  bool uses_math_, uses_transposes_, packs_;
  std::vector<std::shared_ptr<const Library>> libraries_;  // the kernel's, then the routines'
};

std::unique_ptr<runtime::Executable> make_executable(Code code);

/// The vector registers of the instruction set that kernels are compiled for.
struct Vectors {
  int bytes;
  int registers;
};
Vectors host_vectors();

}  // namespace fusile::cpu
