#pragma once

#include <functional>

namespace fusile::reference {

/// Runs `work`, which recurses through up to `depth` nodes of a graph. If that may be too deep for
/// the caller's stack, it runs on a thread of its own. Exceptions propagate to the caller.
void with_stack_for(int depth, const std::function<void()>& work);

}  // namespace fusile::reference
