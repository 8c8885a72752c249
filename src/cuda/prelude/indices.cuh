// The arithmetic of indices, and the checks on those that are read from tensors.
#pragma once

#include "ops.cuh"

namespace fs {

// Stops the launch, and with it the context, as PyTorch's device-side assertions do.
FS_INLINE void require(bool holds) {
  if (!holds) __trap();
}

template <class I>
FS_INLINE I checked_index(i64 index, I extent, bool is_used) {
  require(!is_used || u64(index) < u64(extent));
  return I(index);
}
template <class I>
FS_INLINE I wrapped_index(i64 index, I extent, bool is_used) {
  return checked_index(index < 0 ? index + extent : index, extent, is_used);
}
template <class T>
FS_INLINE T checked_divisor(T divisor, bool is_used) {
  require(!is_used || divisor != 0);
  return divisor;
}

// A positive divisor that is the same for the whole launch. The host computes the multiplier and
// the shift.
template <class I>
struct Divisor {
  Bits<I> value, multiplier, shift;
};

// These take a dividend that is not negative, and a Divisor or a positive constant.
template <class I>
FS_INLINE I quotient(I a, Divisor<I> d) {
  if constexpr (sizeof(I) == 4) return (__umulhi(a, d.multiplier) + a) >> d.shift;
  else return (__umul64hi(a, d.multiplier) + a) >> d.shift;
}
template <class I>
FS_INLINE I quotient(I a, i64 constant) {
  return Bits<I>(a) / Bits<I>(constant);
}
template <class I>
FS_INLINE I modulo(I a, Divisor<I> d) {
  return a - quotient(a, d) * d.value;
}
template <class I>
FS_INLINE I modulo(I a, i64 constant) {
  return Bits<I>(a) % Bits<I>(constant);
}

// These take any dividend, and round down.
template <class I, class D>
FS_INLINE I signed_quotient(I a, D d) {
  const I sign = a < 0 ? -1 : 0;
  return quotient<I>(a ^ sign, d) ^ sign;
}
template <class I>
FS_INLINE I signed_modulo(I a, Divisor<I> d) {
  return a - signed_quotient(a, d) * d.value;
}
template <class I>
FS_INLINE I signed_modulo(I a, i64 constant) {
  return a - signed_quotient(a, constant) * I(constant);
}

// These take operands of any sign, and a divisor of 0.
template <class A, class B>
FS_INLINE auto floor_mod(A a, B b) {
  const auto rest = rem<decltype(a + b)>(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class A, class B>
FS_INLINE auto floor_div(A a, B b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
template <class A, class B>
FS_INLINE auto index_min(A a, B b) {
  return a < b ? a : b;
}
template <class A, class B>
FS_INLINE auto index_max(A a, B b) {
  return a < b ? b : a;
}

}  // namespace fs
