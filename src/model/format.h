// The records of an exported model's file, as docs/file-format.md describes them. Users have stored
// these: a change to any of them needs a new version, and the old one must still be read.
#pragma once

#include "runtime/archive.h"
#include "runtime/arithmetic.h"

namespace fusile::runtime {
FUSILE_FIELDS(Arithmetic::Instruction, op, a, b, k)
}

namespace fusile::model {

using runtime::Slot;
using Instructions = std::vector<runtime::Arithmetic::Instruction>;

inline constexpr int kVersion = 1;

// Limits on what a file can ask for.
inline constexpr int64_t kMostRecordBytes = 64 << 20;  // of the manifest, a plan or a kernel
inline constexpr int64_t kMostCodeBytes = 64 << 20;    // of a kernel in memory
inline constexpr int64_t kMostStateBytes = int64_t{1} << 40;
inline constexpr size_t kMostRank = 64;

/// The data of one member of the archive.
struct Span {
  int64_t offset = 0, bytes = 0;
};
FUSILE_FIELDS(Span, offset, bytes)

struct Label {
  int64_t file_bytes = 0;
  Span manifest;
  int64_t checksum = 0;
};
FUSILE_FIELDS(Label, file_bytes, manifest, checksum)

// The manifest.

/// A fixed extent has no name. Those that share a name are one size.
struct Extent {
  std::string name;
  int64_t least = 0, most = 0, example = 0;

  bool operator==(const Extent&) const = default;
};
FUSILE_FIELDS(Extent, name, least, most, example)

/// An argument of the model's plans, or a result.
struct Port {
  std::string name;
  std::string role;             // input, state, seed or output
  std::string kind;             // tensor, integer or real
  std::string dtype;            // as in NumPy
  std::vector<Extent> extents;  // of a tensor's axes, or the range of an integer
  std::vector<int> order;       // of an argument's axes in memory, slowest first
  bool is_updated = false;
  Span initial;  // of a state; an empty span means all zeros
};
FUSILE_FIELDS(Port, name, role, kind, dtype, extents, order, is_updated, initial)

struct Condition {
  enum Relation : int { NonNegative = 0, Zero = 1, NonZero = 2 };
  Slot value = 0;
  int relation = NonNegative;

  bool holds(std::span<const int64_t> values) const {
    return relation == NonNegative ? values[value] >= 0
                                   : (values[value] == 0) == (relation == Zero);
  }
};
FUSILE_FIELDS(Condition, value, relation)

/// A call that does not meet it fails with `message`, with `values` in its `{}`s.
struct Requirement {
  Condition condition;
  std::string message;
  std::vector<Slot> values;
};
FUSILE_FIELDS(Requirement, condition, message, values)

/// A plan is correct wherever its guards hold, and was optimised for sizes at which its preferences
/// hold too.
struct PlanEntry {
  std::vector<Condition> guards, preferences;
  Span plan;
};
FUSILE_FIELDS(PlanEntry, guards, preferences, plan)

struct Kernel {
  std::string name;
  Span code;  // CpuCode or GpuCode
};
FUSILE_FIELDS(Kernel, name, code)

/// All that one kind of processor needs.
struct Target {
  std::string name;
  std::string machine;  // x86_64, aarch64 or cuda
  /// A GPU needs this much shared memory for a block, and a compute capability in this range.
  int shared_bytes = 0, least_capability = 0, most_capability = 0;
  Instructions arithmetic;  // of the requirements, guards and preferences
  std::vector<Requirement> requirements;
  std::vector<PlanEntry> plans;
  std::vector<Kernel> kernels;
  std::vector<Span> weights;
};
FUSILE_FIELDS(Target, name, machine, shared_bytes, least_capability, most_capability, arithmetic,
              requirements, plans, kernels, weights)

struct Manifest {
  std::vector<Port> arguments, outputs;
  std::vector<Target> targets;
};
FUSILE_FIELDS(Manifest, arguments, outputs, targets)

// Plans.

struct Buffer {
  enum Source : int { Argument = 0, Weight = 1, Prepared = 2, Fresh = 3 };
  int source = Fresh;
  int number = -1;  // of the argument, or of the target's weight
  std::string dtype;
  std::vector<Slot> shape, strides;
};
FUSILE_FIELDS(Buffer, source, number, dtype, shape, strides)

/// What a CPU kernel means by one of the numbers that it can return.
struct Check {
  enum Kind : int { Index = 0, Division = 1, Value = 2 };
  int kind = Value;
  std::string context;
};
FUSILE_FIELDS(Check, kind, context)

struct TensorMap {
  int buffer = 0, element_bytes = 0, swizzle_bytes = 0;
  std::vector<uint32_t> box;
};
FUSILE_FIELDS(TensorMap, buffer, element_bytes, swizzle_bytes, box)

/// See cuda::Signature.
struct GpuSignature {
  bool wide = false;
  std::vector<TensorMap> tensor_maps;
  int sizes = 0, divisors = 0;
};
FUSILE_FIELDS(GpuSignature, wide, tensor_maps, sizes, divisors)

struct Launch {
  int kernel = 0;
  std::vector<int> buffers, written, reals;
  std::vector<Slot> sizes;
  std::vector<Check> checks;
  std::optional<GpuSignature> signature;
};
FUSILE_FIELDS(Launch, kernel, buffers, written, reals, sizes, checks, signature)

struct Plan {
  Instructions arithmetic;
  std::vector<Buffer> buffers;
  std::vector<Launch> preparations, steps;
  std::vector<int> outputs;
  std::vector<Slot> size_outputs;
};
FUSILE_FIELDS(Plan, arithmetic, buffers, preparations, steps, outputs, size_outputs)

// Kernels. Addresses count from the start of a kernel's memory.

struct Segment {
  int64_t address = 0, memory_bytes = 0;
  bool is_executable = false;
  std::string_view contents;  // Zeros follow it.
};
FUSILE_FIELDS(Segment, address, memory_bytes, is_executable, contents)

/// Stores at `address` the address of C library `function` (or of the kernel's start, if that is
/// empty) plus `addend`.
struct Relocation {
  int64_t address = 0, addend = 0;
  std::string function;
};
FUSILE_FIELDS(Relocation, address, addend, function)

struct CpuCode {
  std::vector<Segment> segments;
  std::vector<Relocation> relocations;
  int64_t entry = 0;
  /// The array at `routine_table` gets the entry point of each routine. A routine is a CpuCode with
  /// no routines of its own.
  int64_t routine_table = 0;
  std::vector<Span> routines;
  bool uses_blocks = false;  // see cpu::Launcher
};
FUSILE_FIELDS(CpuCode, segments, relocations, entry, routine_table, routines, uses_blocks)

struct GpuCode {
  std::string_view cubin, ptx;
};
FUSILE_FIELDS(GpuCode, cubin, ptx)

template <class... Records>
std::string encode(Records... records) {
  runtime::Archive archive(runtime::Archive::Repeats::WrittenOut);
  archive(records...);
  return archive.bytes();
}

}  // namespace fusile::model
