// Chooses the handler for an instruction from a table of opcodes.
#pragma once

#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ptx/kernel.h"

namespace fusile::sim {

// One attempt to read an instruction as a row of the table. The attempt succeeds only if it takes
// every modifier, so a modifier that nobody has implemented cannot pass unnoticed.
class Decoder {
 public:
  Decoder(Kernel& owner, Instruction& decoded, const syntax::Statement& statement,
          std::vector<std::string_view> modifiers);

  bool take(std::string_view modifier);
  // The position in `choices` of the modifier taken, or -1.
  int take_one_of(std::initializer_list<std::string_view> choices);
  // What follows the prefix in the modifier taken, or nothing.
  std::string_view take_prefixed(std::string_view prefix);
  // The first of the modifiers that are left, for those whose order matters.
  std::string_view take_next() { return take_prefixed(""); }
  Type take_type();
  Space take_space();
  void ignore(std::initializer_list<std::string_view> modifiers);
  bool took_everything() const { return modifiers_.empty(); }

  int operand_count() const;
  // How many terms operand `index` has: 4 for {a, b, c, d}, 2 for a|p.
  int width_of(int index) const;
  std::string_view name_of(size_t term) const;

  void note_shared_access(int bytes);

  Kernel& kernel;
  Instruction& instruction;
  Targets targets;  // The targets that have the instruction. A decoder may narrow those of its row.

 private:
  const syntax::Statement& statement_;
  std::vector<std::string_view> modifiers_;
};

// Returns null if the instruction is not one that this row describes.
using Decode = Handler (*)(Decoder&);

class OpcodeTable {
 public:
  static constexpr int kAnyCount = -1;

  // `name` is an opcode and the modifiers it must have, in any order: "mul.hi". A name may have
  // several rows, which are tried in turn.
  void add(std::string_view name, int operand_count, Decode decode, Targets targets = {});

  // Completes an instruction whose operands are resolved. Returns false if no row accepts it.
  // Fails, as ptxas would, if the kernel's target lacks the instruction.
  bool decode(Kernel& kernel, const syntax::Statement& statement, Instruction& instruction) const;

 private:
  struct Entry {
    std::vector<std::string_view> required;
    int operand_count;
    Decode decode;
    Targets targets;
  };

  std::unordered_map<std::string_view, std::vector<Entry>> entries_;
};

}  // namespace fusile::sim
