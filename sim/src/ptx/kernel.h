// A kernel ready to run: calls inlined, names resolved, and a handler chosen for each instruction.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lanes.h"
#include "ptx/syntax.h"
#include "ptx/target.h"

namespace fusile::sim {

class Warp;
struct Instruction;

// Executes an instruction in the warp's active lanes.
using Handler = void (*)(Warp&, const Instruction&);

struct Operand {
  uint32_t index = 0;  // Into the warp's registers or the kernel's constants.
  bool is_constant = false;
  bool is_predicate = false;
  bool negated = false;
  uint64_t offset = 0;  // The n of [a+n].
};

enum class Rounding : uint8_t { kNearest, kZero, kDown, kUp };

// What an instruction means to the check on registers that wgmma is using.
enum class RegisterRole : uint8_t { kOrdinary, kCopy, kWgmma };

// What an access to global memory promises to other blocks.
struct MemoryOrder {
  bool is_strong = false;  // Atomic, relaxed or volatile: two such accesses never race.
  bool acquires = false;
  bool releases = false;
};

struct Instruction {
  Handler run = nullptr;
  Handler rounded = nullptr;      // What `run` calls after setting the host's rounding mode.
  std::vector<Operand> operands;  // In the order written, with vectors and addresses flattened.
  Operand guard;
  bool is_guarded = false;

  int target = -1;          // Where the active lanes go next, for a branch.
  bool stops = false;       // The active lanes go no further.
  bool ends_block = false;  // Lanes may part or meet after this.
  int rank = 0;             // Of a warp's diverged lanes, those at the lowest rank run first.

  // Modifiers. Each handler reads those that its decoder set.
  Type type;
  Type source_type;
  Type second_source_type;        // The type of B, in a matrix product.
  Space space = Space::kGeneric;  // The variable's space, if an operand names one.
  bool spans_cluster = false;     // A shared address may belong to another block.
  MemoryOrder order;
  Rounding rounding = Rounding::kNearest;
  bool flush_subnormals = false;
  bool saturate = false;
  int count = 1;  // Vector length, matrices, dimensions or bytes.
  int variant = 0;
  RegisterRole role = RegisterRole::kOrdinary;

  int line = 0;
  std::string_view source;

  const Operand& operator[](size_t i) const { return operands.at(i); }
};

struct Parameter {
  uint64_t offset;
  uint64_t bytes;
};

// As on hardware, a block's shared memory starts after 1 KB that the system keeps.
inline constexpr uint64_t kSharedBase = 1024;
inline constexpr uint64_t kDefaultSharedLimit = 48 * 1024;

struct Kernel {
  std::string name;
  Target target;
  std::vector<Instruction> code;
  std::vector<Row> constants;
  uint32_t register_count = 0;

  std::vector<Parameter> parameters;
  uint64_t parameter_bytes = 0;
  uint64_t local_bytes = 0;
  uint64_t static_shared_bytes = 0;  // With the padding before dynamic shared memory.
  uint64_t max_dynamic_shared_bytes = 0;
  syntax::LaunchBounds bounds;

  int narrowest_shared_access = 16;  // Races are tracked in cells of this many bytes.
  bool uses_wgmma = false;
};

}  // namespace fusile::sim
