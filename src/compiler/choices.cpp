#include "compiler/choices.h"

#include <iomanip>
#include <sstream>

namespace fusile::compiler {

ir::Graph settle_alternatives(ir::Graph graph, const std::set<int>& switched) {
  for (const ir::Alternative& way : graph.alternatives) {
    if (way.prefers_library != switched.contains(way.kind)) continue;
    for (size_t i = 0; i < way.own.size(); ++i) {
      ir::Node& result = graph.nodes[way.call + 1 + i];
      result = {.kind = ir::Kind::Reshape,
                .dtype = result.dtype,
                .shape = result.shape,
                .operands = {way.own[i]},
                .origin = result.origin};
    }
    graph.nodes[way.call] = {};  // Calls are never removed as dead code.
  }
  graph.alternatives.clear();
  return graph;
}

std::string to_text(const Choices& choices) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const int kind : choices.switched) out << "switch " << kind << '\n';
  for (const auto& [step, variation] : choices.variations)
    out << "vary " << step << ' ' << variation << '\n';
  for (const auto& [step, candidates] : choices.candidates) {
    for (const auto& [name, seconds, is_chosen] : candidates)
      out << "time " << step << ' ' << std::quoted(name) << ' ' << seconds << ' ' << is_chosen
          << '\n';
  }
  return out.str();
}

Choices choices_from(const std::string& text) {
  Choices choices;
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  std::string word;
  for (int number = 0; in >> word >> number;) {
    if (word == "switch") choices.switched.insert(number);
    if (word == "vary") in >> choices.variations[number];
    if (word != "time") continue;
    auto& [name, seconds, is_chosen] = choices.candidates[number].emplace_back();
    in >> std::quoted(name) >> seconds >> is_chosen;
  }
  return choices;
}

}  // namespace fusile::compiler
