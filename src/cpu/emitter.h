// Writes instructions and effects as C++ statements, on scalars or on vectors.
#pragma once

#include <map>

#include "cpu/function.h"

namespace fusile::cpu {

/// `width` consecutive values of `var`, starting at the one that its C++ variable holds.
struct Lanes {
  sym::Symbol var;
  int width = 1;
  /// A C++ expression for how many of them are in use, from 1 to `width`. Empty if all are.
  std::string count{};
  bool overlaps = false;  // whether another step may store some of the same points
};

/// One block of C++, whose braces the caller writes. A value is written once, in the first block
/// that needs it, as a vector if it changes from lane to lane and as a scalar if not.
///
/// Row result 3 is read from `row3`. Reduce effects and Running instructions accumulate in
/// `part3`, which is a plain vector if the effect has a factor, and in `running3`. The schedule
/// declares all of these.
class Emitter {
 public:
  /// The outermost block.
  explicit Emitter(Function& function);
  /// Blocks inside a scalar one: where more is known, and with lanes.
  Emitter(const Emitter* outer, const sym::Facts& facts);
  Emitter(const Emitter* outer, Lanes lanes);

  Function& function() const { return f_; }
  const sym::Facts& facts() const { return facts_; }

  /// The value of `id` is this C++ expression.
  void give(Id id, std::string expression) { names_[id] = std::move(expression); }
  /// Computes as much of the effects' values as depends on none of `loops`.
  void hoist(std::span<const Effect> effects, std::span<const sym::Symbol> loops);
  /// Computes the effects' values, then carries them out.
  void carry_out(std::span<const Effect> effects);

  std::string print(const Expr& index) const;
  std::string print(const sym::Cond& cond) const;

 private:
  class LanePrinter;

  const std::string* find(Id id) const;
  bool is_vector(Id id) const;
  /// The name of a computed value, at `width` lanes.
  std::string value(Id id, int width) const;
  std::vector<Id> missing(std::span<const Effect> effects) const;

  void define(Id id);
  std::string expression(const kernel::Instr& instr, int width);
  std::string apply(const kernel::Instr& instr, int width);
  std::string position(const kernel::Instr& instr, int width) const;
  void check(Id id, int width);

  // In emitter_records.cpp. Neighbouring accesses, of which each lane has its own, are whole
  // accesses and shuffles.
  std::optional<int64_t> stride_of_fours(int slot, const Expr& offset) const;
  /// Defines a load and three more of `others`, if it starts such a four.
  bool load_four(Id id, std::span<const Id> others);
  /// Carries out the first few effects, if they are such stores. Returns how many.
  int store_records(std::span<const Effect> effects);

  /// The lanes in use in which the conditions hold; nothing if that is all of them.
  std::optional<std::string> mask(std::span<const sym::Cond> conds, int width) const;
  std::string test(const sym::Cond& cond, int width) const;
  std::string load(int slot, const Expr& offset, std::span<const sym::Cond> when, int width) const;
  void store(int slot, const Expr& offset, const std::string& value);
  bool stream(int slot, const std::string& address, const std::string& value);
  /// The value in the lanes in use, and the combiner's identity in the others.
  std::string term(Id id, ir::Op combiner) const;
  void reduce(const Effect& effect);
  /// `make<type, width>` of an expression in the lane `l`.
  std::string each_lane(ir::DType dtype, const std::string& expression) const;

  Function& f_;
  const Emitter* outer_ = nullptr;
  const sym::Facts& facts_;
  Lanes lanes_{};
  std::map<Id, std::string> names_;
  /// Roundings that this block needs anyway, which leave a cast little to do.
  std::map<std::pair<Id, ir::DType>, Id> rounded_;
};

/// The most lanes along `var` that suit the effects: a register of their widest type.
int natural_width(Function& function, std::span<const Effect> effects, sym::Symbol var);

/// Rough vector instructions for what the effects compute anew at each step of `var`.
int cost_along(Function& function, std::span<const Effect> effects, sym::Symbol var);

std::string to_source(const ir::Literal& literal);

}  // namespace fusile::cpu
