// The innermost loop of every schedule: cut at its seams, in vectors, with a masked tail.
#pragma once

#include "cpu/emitter.h"
#include "cpu/prefetch.h"

namespace fusile::cpu {

/// `begin <= var < end`, which is not empty.
struct Range {
  sym::Symbol var;
  Expr begin, end;
};

struct LoopOptions {
  int width = 0;  // with 0, each piece of the range gets the width that suits it
  PrefetchPlan ahead{};
};

/// Carries out the effects along the range, in ascending order.
void write_inner_loop(const Emitter& block, const Range& range, std::span<const Effect> effects,
                      const LoopOptions& options = {});

/// Plain loops over `axes`, with `body` writing what is inside them.
void write_loops(Function& function, std::span<const Axis> axes, const std::function<void()>& body);

}  // namespace fusile::cpu
