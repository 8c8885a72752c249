// Checks everything that moves lanes against scalar loops. Memory operands lie against unmapped
// pages, first at one end and then at the other, so a stray access ends the process.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../src/cpu/prelude/arithmetic.h"
#include "../../src/cpu/prelude/transpose.h"
#include "driver.h"

using namespace fs;

#define CHECK(condition) \
  if (!(condition)) fail(#condition, __PRETTY_FUNCTION__)

[[noreturn]] void fail(const char* condition, const char* function) {
  fprintf(stderr, "%s fails in %s\n", condition, function);
  exit(1);
}

constexpr int kArenaBytes = 65536;
u8 *arena, expected[kArenaBytes];
bool at_end;

// One access under test: lane i belongs at offsets[i] elements from `base`, if active[i].
struct Access {
  Access(int lanes, int bytes, bool is_bool, i64 stride, u64 active_bits)
      : lanes(lanes), bytes(bytes), is_bool(is_bool) {
    i64 low = 0, high = 0;
    bool seen = false;
    for (int i = 0; i < lanes; ++i) {
      offsets[i] = i * stride;
      active[i] = active_bits >> i & 1;
      if (!active[i]) continue;
      if (!seen || offsets[i] < low) low = offsets[i];
      if (!seen || offsets[i] > high) high = offsets[i];
      seen = true;
    }
    base = at_end ? arena + kArenaBytes - (high + 1) * bytes : arena - low * bytes;
    if (!seen) base = at_end ? arena + kArenaBytes : arena - lanes * bytes;
    for (int i = 0; i < 64; ++i) values[i] = is_bool ? rand() % 2 : rand();
    memcpy(expected, arena, kArenaBytes);
  }

  bool loaded() const {
    for (int i = 0; i < lanes * bytes; ++i) {
      u8 want = active[i / bytes] ? base[offsets[i / bytes] * bytes + i % bytes] : 0;
      if (values[i] != (is_bool ? want != 0 : want)) return false;
    }
    return true;
  }

  bool stored() const {
    for (int i = 0; i < lanes; ++i) {
      if (active[i])
        memcpy(expected + (base - arena) + offsets[i] * bytes, values + i * bytes, bytes);
    }
    return memcmp(expected, arena, kArenaBytes) == 0;
  }

  int lanes, bytes;
  bool is_bool, active[64];
  i64 offsets[64];
  u8* base;
  alignas(64) u8 values[64];
};

template <class T, int N>
struct Typed : Access {
  Typed(i64 stride, u64 active_bits) : Access(N, sizeof(T), kSame<T, bool>, stride, active_bits) {}
  T* p() const { return (T*)base; }
  V<bool, N> mask() const { return load<N>(active); }
  V<T, N> value() const { return load<N>((const T*)values); }
  bool gave(V<T, N> x) {
    store<N>((T*)values, x);
    return loaded();
  }
};

constexpr u64 kAll = ~0ull;
constexpr u64 kPatterns[] = {0, 1, 2, 6, kAll << 1, 0x9e3779b97f4a7c15, kAll};

template <class T, int N>
void check_contiguous() {
  Typed<T, N> whole(1, kAll);
  CHECK(whole.gave(load<N>(whole.p())));
  Typed<T, N> reversed(-1, kAll);
  CHECK(reversed.gave(load_reversed<N>(reversed.p())));
  Typed<T, N> plain(1, kAll);
  store<N>(plain.p(), plain.value());
  CHECK(plain.stored());
  for (int misalignment = 0; misalignment < 2; ++misalignment) {
    Typed<T, N> streamed(1, kAll);
    streamed.base += (at_end ? -misalignment : misalignment) * streamed.bytes;
    stream<N>(streamed.p(), streamed.value());
    stream_fence();
    CHECK(streamed.stored());
  }
  for (int count = 1; count <= N; ++count) {
    Typed<T, N> first(1, kAll >> (64 - count));
    store_first<N>(first.p(), first.value(), count);
    CHECK(first.stored());
    CHECK(first.gave(load_first<N>(first.p(), count)));
  }
  for (u64 active : kPatterns) {
    Typed<T, N> masked(1, active);
    store_masked<N>(masked.p(), masked.value(), masked.mask());
    CHECK(masked.stored());
    CHECK(masked.gave(load_masked<N>(masked.p(), masked.mask())));
  }
}

// `stride` is a Count where the prelude is to see a constant.
template <class T, int N, class Stride>
void check_strided(Stride stride) {
  Typed<T, N> whole(stride, kAll);
  CHECK(whole.gave(load_strided<N>(whole.p(), stride)));
  CHECK(whole.gave(load_strided<N>(whole.p(), stride, splat<bool, N>(true))));
  for (u64 active : kPatterns) {
    Typed<T, N> some(stride, active);
    store_strided<N>(some.p(), stride, some.value(), some.mask());
    CHECK(some.stored());
    CHECK(some.gave(load_strided<N>(some.p(), stride, some.mask())));
  }
}

template <class T, int N, class Offset>
void check_gather() {
  if constexpr (N * sizeof(Offset) <= kVectorBytes) {
    for (u64 active : kPatterns) {
      Typed<T, N> some(-7, active);
      CHECK(some.gave(gather<N>(some.p(), iota<Offset, N>() * -7, some.mask())));
    }
  }
}

template <class T>
void check_memory() {
  for_each_count<sizeof(T)>([](auto count) {
    constexpr int N = count;
    check_contiguous<T, N>();
    check_strided<T, N>(Count<2>{});
    Typed<T, N> thirds(3, kAll), fourths(4, kAll);
    CHECK(thirds.gave(load_strided<N>(thirds.p(), 3)));
    CHECK(fourths.gave(load_strided<N>(fourths.p(), 4)));
    for (volatile i64 stride = -5; stride <= 5; stride += 5) check_strided<T, N, i64>(stride);
    check_gather<T, N, i32>();
    check_gather<T, N, i64>();
  });
}

template <int N>
void check_masks() {
  for (i64 count = -2; count < N + 2; ++count) {
    auto mask = first_lanes<N>(count);
    for (int i = 0; i < N; ++i) CHECK(lane(mask, i) == (i < count));
    CHECK(any(mask) == (count > 0) && any(bit_not(mask)) == (count < N));
    auto single = make<bool, N>([=](int i) { return i == count; });
    for (int i = 0; i < N; ++i) CHECK(lane(single, i) == (i == count));
    CHECK(any(single) == (0 <= count && count < N));
  }
  CHECK(!any(bit_not(first_lanes<N>(1ll << 32))) && !any(first_lanes<N>(-(1ll << 32) + 1)));
  CHECK(!any(splat<bool, N>(false)) && !any(bit_not(splat<bool, N>(true))));
}

template <class T, class F>
T fold_halves(const T* values, int count, F f, int step = 1) {
  if (step == count) return *values;
  return f(fold_halves(values, count, f, 2 * step), fold_halves(values + step, count, f, 2 * step));
}

template <class T>
void check_lanes() {
  for_each_count<sizeof(T)>([](auto count) {
    constexpr int N = count;
    T values[N];
    for (int i = 0; i < N; ++i) values[i] = kIsFloat<T> ? T(rand() / 1e9 - 1) : T(rand() | 1);
    auto x = make<T, N>([&](int i) { return values[i]; });
    for (int i = 0; i < N; ++i) {
      CHECK(lane(x, i) == values[i] && lane(iota<T, N>(), i) == T(i));
      CHECK(lane(splat<T, N>(values[0]), i) == values[0]);
    }
    CHECK(reduce_add(x) == fold_halves(values, N, [](T a, T b) { return a + b; }));
    CHECK(reduce_mul(x) == fold_halves(values, N, [](T a, T b) { return a * b; }));
    CHECK(reduce_min(x) == fold_halves(values, N, [](T a, T b) { return a < b ? a : b; }));
    CHECK(reduce_max(x) == fold_halves(values, N, [](T a, T b) { return a > b ? a : b; }));
    if constexpr (kIsFloat<T>) {
      CHECK(any(fs::signbit(splat<T, N>(-0.0))));
      for (int at = 0; at < N; ++at) {
        auto y = make<T, N>([&](int i) { return i == at ? T(__builtin_nan("")) : values[i]; });
        CHECK(__builtin_isnan(reduce_min(y)) && __builtin_isnan(reduce_max(y)));
      }
    }
  });
}

template <class T, int Rows, int Cols>
void check_transpose() {
  constexpr int kBytes = Rows * Cols * sizeof(T);
  T *src = (T*)arena, *dst = (T*)(arena + kArenaBytes - kBytes);
  transpose<Rows, Cols>(src, dst);
  for (int r = 0; r < Rows; ++r) {
    for (int c = 0; c < Cols; ++c) {
      CHECK(!memcmp((u8*)(src + r * Cols + c), (u8*)(dst + c * Rows + r), sizeof(T)));
    }
  }
}

template <class T>
void check_transposes() {
  check_transpose<T, 64, 64>();
  check_transpose<T, 48, 16>();
  check_transpose<T, 32, 48>();
}

int main() {
  long page = sysconf(_SC_PAGESIZE);
  arena =
      (u8*)mmap(nullptr, kArenaBytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
      page;
  CHECK(mprotect(arena, kArenaBytes, PROT_READ | PROT_WRITE) == 0);
  for (int i = 0; i < kArenaBytes; ++i) arena[i] = rand() % 3 ? rand() : 0;

  CHECK(from_bits<f32>(0x3fc00000) == 1.5f && from_bits<bf16>(0x3fc0) == 0x3fc0);
  CHECK(from_bits<bool>(1) && from_bits<i8>(0xff) == -1);
  for_each_count<1>([](auto count) { check_masks<count>(); });
  check_lanes<i64>();
  check_lanes<f32>();
#if THOROUGH
  check_lanes<i8>();
  check_lanes<i16>();
  check_lanes<i32>();
  check_lanes<f64>();
#endif
  for (int end = 0; end < 2; ++end) {
    at_end = end;
    check_memory<bf16>();
    check_memory<f32>();
#if THOROUGH
    check_memory<bool>();
    check_memory<f8e4m3>();
    check_memory<i64>();
#endif
  }
  check_transposes<bool>();
  check_transposes<f16>();
  check_transposes<f32>();
  check_transposes<f64>();
  puts("passed");
}
