// Where a plan departs from the default, and the times that were measured for that.
#pragma once

#include <map>
#include <set>

#include "ir/graph.h"

namespace fusile::compiler {

struct Candidate {
  std::string name;
  double seconds = 0;  // negative if its results disagreed with the default's
  bool is_chosen = false;
};

struct Choices {
  /// The kinds of ir::Alternative that use their non-preferred implementation.
  std::set<int> switched;
  /// By step: a position in Target::variations, if that is not 0.
  std::map<int, int> variations;
  /// Guards whose only purpose is to restrict the plan to sizes near those it was timed at.
  std::vector<sym::Cond> size_class;
  std::map<int, std::vector<Candidate>> candidates;  // by step
};

/// Resolves each of the graph's alternatives to one implementation.
ir::Graph settle_alternatives(ir::Graph graph, const std::set<int>& switched);

/// For the cache. The class of sizes is left out.
std::string to_text(const Choices& choices);
Choices choices_from(const std::string& text);

}  // namespace fusile::compiler
