// What the prelude's test drivers share.
#pragma once

#include "../../src/cpu/prelude/vector.h"

// Calls f(Count<N>{}) for the lane counts under test, given the widest element in bytes. Each
// costs compile time, so without THOROUGH they are just one short vector and the widest.
template <int N>
struct Count {
  constexpr operator int() const { return N; }
};

template <int kElementBytes, int N = fs::kVectorBytes / kElementBytes, class F>
void for_each_count(F f) {
#if THOROUGH
  f(Count<N>{});
  if constexpr (N > 1) for_each_count<kElementBytes, N / 2>(f);
#else
  f(Count<N>{});
  f(Count<(N > 2 ? 2 : 1)>{});
#endif
}
