// SHA-256, as FIPS 180-4 defines it.
#include "runtime/digest.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace fusile::runtime {
namespace {

constexpr size_t kBlockBytes = 64;
using State = std::array<uint32_t, 8>;

/// The standard's constants: the first 32 bits of the fraction of a root of each prime in turn.
template <size_t kCount>
std::array<uint32_t, kCount> root_fractions(double exponent) {
  std::array<uint32_t, kCount> fractions{};
  size_t found = 0;
  for (int n = 2; found < kCount; ++n) {
    int divisor = 2;
    while (n % divisor != 0) ++divisor;
    if (divisor < n) continue;
    const double root = std::pow(n, exponent);
    fractions[found++] = static_cast<uint32_t>(std::ldexp(root - std::floor(root), 32));
  }
  return fractions;
}

const State kInitialState = root_fractions<8>(1.0 / 2);
const std::array<uint32_t, 64> kRoundConstants = root_fractions<64>(1.0 / 3);

std::array<uint32_t, 64> message_schedule(std::string_view block) {
  using std::rotr;
  std::array<uint32_t, 64> w{};
  for (size_t i = 0; i < 16; ++i) {
    const auto byte = [&](size_t j) -> uint32_t { return static_cast<uint8_t>(block[4 * i + j]); };
    w[i] = byte(0) << 24 | byte(1) << 16 | byte(2) << 8 | byte(3);
  }
  for (size_t i = 16; i < w.size(); ++i) {
    const uint32_t x = w[i - 15];
    const uint32_t y = w[i - 2];
    w[i] = w[i - 16] + (rotr(x, 7) ^ rotr(x, 18) ^ x >> 3) + w[i - 7] +
           (rotr(y, 17) ^ rotr(y, 19) ^ y >> 10);
  }
  return w;
}

void absorb(State& state, std::string_view block) {
  using std::rotr;
  const auto w = message_schedule(block);
  State v = state;
#pragma GCC unroll 8  // so that the state stays in its registers
  for (size_t i = 0; i < w.size(); ++i) {
    const auto [a, b, c, d, e, f, g, h] = v;
    const uint32_t t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                        kRoundConstants[i] + w[i];
    const uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    v = {t1 + t2, a, b, c, d + t1, e, f, g};
  }
  for (size_t i = 0; i < state.size(); ++i) state[i] += v[i];
}

}  // namespace

std::string digest(std::string_view bytes) {
  std::string padded = std::string(bytes) + '\x80';
  while (padded.size() % kBlockBytes != kBlockBytes - 8) padded += '\0';
  const uint64_t bits = uint64_t{bytes.size()} * 8;
  for (int shift = 56; shift >= 0; shift -= 8) padded += static_cast<char>(bits >> shift);

  State state = kInitialState;
  for (size_t start = 0; start < padded.size(); start += kBlockBytes) {
    absorb(state, std::string_view(padded).substr(start, kBlockBytes));
  }

  std::string hex;
  for (const uint32_t word : state) {
    for (int shift = 28; shift >= 0; shift -= 4) hex += "0123456789abcdef"[word >> shift & 15];
  }
  return hex;
}

}  // namespace fusile::runtime
