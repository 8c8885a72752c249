#include "ptx/decoder.h"

#include <algorithm>
#include <utility>

#include "error.h"

namespace fusile::sim {
namespace {

std::string_view opcode_of(std::string_view name) { return name.substr(0, name.find('.')); }

std::vector<std::string_view> modifiers_of(std::string_view name) {
  std::vector<std::string_view> modifiers;
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    name.remove_prefix(dot + 1);
    modifiers.push_back(opcode_of(name));
  }
  return modifiers;
}

// Removes and returns the first modifier that `matches`.
template <class Predicate>
std::string_view take_if(std::vector<std::string_view>& modifiers, Predicate matches) {
  const auto found = std::find_if(modifiers.begin(), modifiers.end(), matches);
  if (found == modifiers.end()) return {};
  const std::string_view modifier = *found;
  modifiers.erase(found);
  return modifier;
}

}  // namespace

Decoder::Decoder(Kernel& owner, Instruction& decoded, const syntax::Statement& statement,
                 std::vector<std::string_view> modifiers)
    : kernel(owner),
      instruction(decoded),
      statement_(statement),
      modifiers_(std::move(modifiers)) {}

bool Decoder::take(std::string_view modifier) {
  return !take_if(modifiers_, [&](std::string_view m) { return m == modifier; }).empty();
}

int Decoder::take_one_of(std::initializer_list<std::string_view> choices) {
  int position = 0;
  for (const std::string_view choice : choices) {
    if (take(choice)) return position;
    ++position;
  }
  return -1;
}

std::string_view Decoder::take_prefixed(std::string_view prefix) {
  const auto taken = take_if(modifiers_, [&](std::string_view m) { return m.starts_with(prefix); });
  return taken.empty() ? taken : taken.substr(prefix.size());
}

Type Decoder::take_type() { return type_named(take_if(modifiers_, type_named)); }

Space Decoder::take_space() {
  const std::string_view name = take_if(modifiers_, space_named);
  instruction.spans_cluster |= name == "shared::cluster";
  return space_named(name).value_or(Space::kGeneric);
}

void Decoder::ignore(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) take(modifier);
}

int Decoder::operand_count() const {
  return statement_.terms.empty() ? 0 : statement_.terms.back().group + 1;
}

int Decoder::width_of(int index) const {
  return static_cast<int>(std::ranges::count(statement_.terms, index, &syntax::Term::group));
}

std::string_view Decoder::name_of(size_t term) const { return statement_.terms.at(term).name; }

void Decoder::note_shared_access(int bytes) {
  kernel.narrowest_shared_access = std::min(kernel.narrowest_shared_access, bytes);
}

void OpcodeTable::add(std::string_view name, int operand_count, Decode decode, Targets targets) {
  entries_[opcode_of(name)].push_back({modifiers_of(name), operand_count, decode, targets});
}

bool OpcodeTable::decode(Kernel& kernel, const syntax::Statement& statement,
                         Instruction& instruction) const {
  const auto found = entries_.find(opcode_of(statement.name));
  if (found == entries_.end()) return false;
  const std::vector<std::string_view> modifiers = modifiers_of(statement.name);
  for (const Entry& entry : found->second) {
    Instruction attempt = instruction;
    Decoder decoder(kernel, attempt, statement, modifiers);
    if (entry.operand_count != kAnyCount && entry.operand_count != decoder.operand_count())
      continue;
    if (!std::ranges::all_of(entry.required, [&](auto m) { return decoder.take(m); })) continue;
    decoder.targets = entry.targets;
    attempt.run = entry.decode(decoder);
    if (attempt.run == nullptr || !decoder.took_everything()) continue;
    if (statement.name.find("cluster") != std::string_view::npos) {  // as a scope or a state space
      decoder.targets.first = std::max(decoder.targets.first, kSinceSm90.first);
    }
    if (!decoder.targets.include(kernel.target)) {
      fail(Status::kInvalidPtx, "kernel ", kernel.name, ", PTX line ", statement.line, ": ",
           statement.name, " needs ", decoder.targets, ", and the target is ", kernel.target);
    }
    instruction = std::move(attempt);
    return true;
  }
  return false;
}

}  // namespace fusile::sim
