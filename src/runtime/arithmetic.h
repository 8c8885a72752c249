// Size expressions compiled to a flat list of instructions, so that a call evaluates all of a
// plan's guards, shapes and kernel parameters in one pass, each shared part once.
#pragma once

#include <unordered_map>

#include "sym/expr.h"

namespace fusile::runtime {

/// A position in an array of values: first the size symbols, then one for each instruction.
using Slot = int32_t;

class Arithmetic {
 public:
  struct Instruction {
    /// Exported models store these numbers.
    enum class Op : uint8_t {
      Constant = 0,  // k
      Affine = 1,    // k * a + b
      Product = 2,   // This and the rest are of a and b, as in sym/expr.h.
      FloorDiv = 3,
      Mod = 4,
      Min = 5,
      Max = 6,
    };
    Op op = Op::Constant;
    Slot a = 0;
    Slot b = 0;
    int64_t k = 0;
  };

  explicit Arithmetic(int symbol_count) : symbol_count_(symbol_count) {}
  Arithmetic(int symbol_count, std::vector<Instruction> instructions)
      : symbol_count_(symbol_count), instructions_(std::move(instructions)) {}

  /// The slot that holds `e`. Appends whatever instructions it still needs.
  Slot add(const sym::Expr& e);
  std::vector<Slot> add(std::span<const sym::Expr> expressions);
  void define(const sym::Definition& definition) {
    known_.emplace(definition.symbol, add(definition.value));
  }

  const std::vector<Instruction>& instructions() const { return instructions_; }
  Slot symbol_count() const { return symbol_count_; }
  Slot slot_count() const { return symbol_count_ + static_cast<Slot>(instructions_.size()); }

  /// Fills `values[begin, end)` from those before them. Arithmetic wraps at 64 bits.
  void evaluate(std::span<int64_t> values, Slot begin, Slot end) const;
  /// Extends `values` from the symbols alone to all slots.
  void extend(std::vector<int64_t>& values) const {
    values.resize(slot_count());
    evaluate(values, symbol_count_, slot_count());
  }

 private:
  struct Hash {
    size_t operator()(const sym::Expr& e) const { return e.hash(); }
  };

  Slot add_sum(const sym::Expr& e);
  Slot add_product(const std::vector<sym::Atom>& factors);
  Slot add_atom(const sym::Atom& atom);
  Slot append(Instruction instruction);

  Slot symbol_count_;
  std::vector<Instruction> instructions_;
  std::unordered_map<sym::Expr, Slot, Hash> known_;
};

}  // namespace fusile::runtime
