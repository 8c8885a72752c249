// A PTX module as written. Every name is a view into its text.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ptx/types.h"

namespace fusile::sim::syntax {

// A name, a number, or a name plus a number.
struct Term {
  std::string_view name;
  uint64_t number = 0;
  bool negated = false;  // !p
  int group = 0;         // Which comma-separated operand it is part of, as in {a, b} or [a, {b}].
};

struct Variable {
  std::string_view name;
  Space space = Space::kRegister;
  Type type;
  uint64_t alignment = 1;
  uint64_t bytes = 0;
  uint64_t family_size = 0;  // The n of %r<n>.
  bool is_extern = false;
  std::vector<Term> initial_values;
};

struct Statement {
  enum class Form : uint8_t { kInstruction, kLabel, kDeclaration, kScope };

  Form form = Form::kInstruction;
  int line = 0;
  std::string_view source;
  std::string_view name;  // An opcode with its modifiers, or a label.
  std::optional<Term> guard;
  std::vector<Term> terms;
  std::vector<Variable> variables;
  std::vector<Statement> body;
};

struct LaunchBounds {
  uint64_t max_threads = 0;  // 0 where none is given.
  uint64_t required_threads = 0;
  uint64_t min_blocks = 1;
  uint64_t max_registers = 0;
  std::array<uint32_t, 3> cluster{1, 1, 1};  // In blocks.
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  LaunchBounds bounds;
  std::vector<Statement> body;
};

struct Module {
  std::string_view target;
  std::vector<Variable> variables;
  std::vector<Function> functions;  // Definitions only.
};

Module parse(std::string_view source);

}  // namespace fusile::sim::syntax
