// Vectors, which move in one instruction.
#pragma once

#include "convert.cuh"

namespace fs {

// Elements packed as memory has them, so that narrow ones share registers.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  static constexpr int kPerWord = sizeof(T) >= 4 ? 1 : N < 4 / sizeof(T) ? N : 4 / sizeof(T);
  using Word = typename UnsignedOf<sizeof(T) * kPerWord>::Type;
  Word words[N / kPerWord];

  FS_INLINE T operator[](int i) const {
    return from_bits<T>(words[i / kPerWord] >> i % kPerWord * 8 * sizeof(T));
  }
  // Fills in one word's worth of elements, or fewer, from element `i` on. They must be zero.
  FS_INLINE void put(int i, Word bits) {
    words[i / kPerWord] |= bits << i % kPerWord * 8 * sizeof(T);
  }
};

template <int N, class T>
FS_INLINE Vec<T, N> load(const T* address) {
  return *reinterpret_cast<const Vec<T, N>*>(address);
}

// Added to an address, it keeps NVRTC from joining that load to its neighbour.
FS_INLINE i32 opaque_zero() {
  i32 zero;
  asm volatile("mov.u32 %0, 0;" : "=r"(zero));
  return zero;
}

template <class T, int N>
FS_INLINE void store(T* address, Vec<T, N> vector) {
  *reinterpret_cast<Vec<T, N>*>(address) = vector;
}

// For a vector that extends outside its tensor: these access only the elements whose flag is set.
template <class T, class... Flags>
FS_INLINE Vec<T, sizeof...(Flags)> load_some(const T* address, Flags... wanted) {
  Vec<T, sizeof...(Flags)> vector{};
  int i = 0;
  ((wanted ? vector.put(i, bits_of(address[i])) : void(), ++i), ...);
  return vector;
}

template <class T, int N, class... Flags>
FS_INLINE void store_some(T* address, Vec<T, N> vector, Flags... wanted) {
  int i = 0;
  ((wanted ? void(address[i] = vector[i]) : void(), ++i), ...);
}

// An address that other threads may store to as well. Plain stores would be a race, which the
// memory model leaves undefined. With volatile stores, one of the values wins.
template <class T>
FS_INLINE volatile T* contended(T* address) {
  return address;
}

template <class T, int N>
FS_INLINE void store(volatile T* address, Vec<T, N> vector) {
  if constexpr (sizeof(vector) == 16) {
    u32 words[4];
    memcpy(words, &vector, sizeof(words));
    asm volatile("st.volatile.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else {
    using Whole = typename UnsignedOf<sizeof(vector)>::Type;
    Whole whole;
    memcpy(&whole, &vector, sizeof(whole));
    *reinterpret_cast<volatile Whole*>(address) = whole;
  }
}

template <class T, int N, class... Flags>
FS_INLINE void store_some(volatile T* address, Vec<T, N> vector, Flags... wanted) {
  int i = 0;
  ((wanted ? store(address + i, Vec<T, 1>{bits_of(vector[i])}) : void(), ++i), ...);
}

// A vector of the arguments, each either of type T or a float32 to be narrowed.
template <class T, class... From>
FS_INLINE Vec<T, sizeof...(From)> pack(From... elements) {
  constexpr int kCount = sizeof...(From);
  Vec<T, kCount> vector{};
  if constexpr (kNarrow<T> && kCount > 1 && (kSame<From, f32> && ...)) {
    const f32 wide[] = {elements...};
#pragma unroll
    for (int i = 0; i < kCount; i += 2) vector.put(i, narrow_pair<T>(wide[i], wide[i + 1]));
  } else {
    int i = 0;
    (vector.put(i++, bits_of(cast<T>(elements))), ...);
  }
  return vector;
}

}  // namespace fs
