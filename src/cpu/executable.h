// A generated CPU kernel, and how it is spread over threads.
#pragma once

#include "runtime/target.h"

namespace fusile::cpu {

/// The source defines, in namespace `fs`,
///
///   extern "C" int kernel(void* const* buffers, const i64* sizes, const f64* reals,
///                         char* scratch, i64 begin, i64 end, i64* bad_index)
///
/// which does work items [begin, end). Items are independent. It returns 0, or the number of the
/// check that failed, counting from 1. A failed Bound leaves its index and extent in `bad_index`.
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

/// A thread's scratch starts with this many null pointers at each launch of a kernel that
/// `uses_blocks`, and keeps what the kernel writes there from one call to the next.
inline constexpr size_t kMostPackedCopies = 8;

std::unique_ptr<runtime::Executable> make_executable(Code code);
std::unique_ptr<runtime::Executable> restore_executable(runtime::Archive& archive);

/// The vector registers of the instruction set that kernels are compiled for.
struct Vectors {
  int bytes;
  int registers;
};
Vectors host_vectors();

}  // namespace fusile::cpu
