// The host's processor, and the instructions that kernels are compiled to.
#pragma once

#include <string>
#include <string_view>

namespace fusile::cpu {

struct InstructionSet {
  std::string_view name;
  std::string flags;
  int vector_bytes;
  int vector_registers;
  /// Whether it has dot products of bfloat16 that are faster than FMA, and dot products of bytes.
  bool dots_bfloat16 = false, dots_bytes = false;
};

/// The best that the host runs, or the one that FUSILE_CPU_ISA names, unless this thread has a
/// `Varied` one.
InstructionSet instruction_set();

struct Level;
/// With nothing of the host's.
InstructionSet instruction_set_of(const Level& level);

struct Processor {
  std::string model;
  std::string identity;  // all that `-march=native` goes by
};

const Processor& processor();

}  // namespace fusile::cpu
