"""Prints src/cpu/prelude/coefficients.h, which clang-format then lays out. It takes a minute."""

import sys

import mpmath as mp
import numpy as np

mp.mp.dps = 80
LN2 = mp.log(2)
HALF_ROOT_PI = mp.sqrt(mp.pi) / 2


def nodes(low, high, count):
    """Chebyshev's, which crowd towards the ends."""
    return [low + (high - low) * (1 - mp.cospi((i + 0.5) / count)) / 2 for i in range(count)]


def minimax(basis, target):
    """Lawson's iteration: least squares, reweighted towards the largest errors."""
    emphasis = np.ones(len(target))
    for _ in range(300):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target) + 1e-30
        emphasis /= emphasis.sum()
    return solution


def least_squares(basis, target):
    """In mpmath's precision, where Lawson's iteration would take hours."""
    gram = [[mp.fdot(a, b) for b in basis.T] for a in basis.T]
    return mp.lu_solve(gram, [mp.fdot(a, target) for a in basis.T])


def fit(dtype, low, high, powers, function, scale):
    """Minimises |sum(c * x**power) - function(x)| / scale(x) over coefficients of `dtype`.

    They are rounded one at a time, so that the later ones make up for the earlier.
    """
    count, held, solve = (
        (1000, float, minimax) if dtype is np.float32 else (120, object, least_squares)
    )
    points = [(x, scale(x)) for x in nodes(low, high, count)]
    basis = np.array([[x**power / size for power in powers] for x, size in points], held)
    rest = np.array([function(x) / size for x, size in points], held)
    rounded = []
    for i in range(len(powers)):
        rounded.append(dtype(solve(basis[:, i:], rest)[0]))
        rest -= float(rounded[-1]) * basis[:, i]
    return rounded, float(np.abs(rest).max()) / np.finfo(dtype).epsneg


def braces(values):
    suffix = "f" if isinstance(values[0], np.float32) else ""
    return "{" + ", ".join(f"{value!s}{suffix}" for value in values) + "}"


def declare(name, meaning, for_f32, for_f64=None):
    print(f"// {meaning}")
    if for_f64 is None:
        print(f"constexpr f32 k{name}[] = {braces(for_f32)};\n")
    else:
        kind = f"Coefficients<{len(for_f32)}, {len(for_f64)}>"
        print(f"constexpr {kind} k{name} = {{{braces(for_f32)}, {braces(for_f64)}}};\n")


def polynomial(name, meaning, terms, interval, function, scale, *, first=0, step=1):
    """Declares a polynomial for each type. `interval` is a pair, or a pair for each type."""
    intervals = interval if isinstance(interval, list) else [interval] * 2
    fitted = []
    for dtype, count, (low, high) in zip([np.float32, np.float64], terms, intervals, strict=False):
        powers = range(first, first + step * count, step)
        coefficients, error = fit(dtype, low, high, powers, function, scale)
        print(f"{name}, {dtype.__name__}: {error:.2f} unit roundoffs", file=sys.stderr)
        fitted.append(coefficients)
    declare(name, meaning, *fitted)


def exp2(x):
    return mp.mpf(2) ** x


def exp2m1(x):
    return mp.expm1(x * LN2)


def beyond_x(function):
    return lambda x: function(x) - x


def exponentials():
    near = (-LN2 / 2, LN2 / 2)
    polynomial("Exp", "(exp(r) - 1) / r", (5, 11), near, mp.expm1, mp.exp, first=1)
    polynomial("Exp2", "(2^r - 1) / r", (5, 11), (-0.5, 0.5), exp2m1, exp2, first=1)
    polynomial(
        "Expm1", "(expm1(r) - r) / r^2", (5, 10), near, beyond_x(mp.expm1), mp.expm1, first=2
    )
    meaning = "(2^r - 1) / r, with a small relative error"
    polynomial("Exp2m1", meaning, (6, 12), (-0.5, 0.5), exp2m1, exp2m1, first=1)
    odd_function("tanh", (2, 6), LN2 / 4)


def odd_function(name, terms, high):
    function, meaning = getattr(mp, name), f"({name}(x) - x) / x^3, in x^2"
    polynomial(
        name.title(), meaning, terms, (0, high), beyond_x(function), function, first=3, step=2
    )


def logarithms():
    meaning = "(log1p(f) - f) / f^2"
    polynomial("Log1p", meaning, (8,), (-0.25, 0.5), beyond_x(mp.log1p), mp.log1p, first=2)
    # The scale asks for the ten more bits that pow needs.
    polynomial(
        "Atanh", "(2 atanh(s) - 2s - 2s^3 / 3) / s^5, in s^2", (4, 8), (0, 0.2),
        lambda s: 2 * (mp.atanh(s) - s - s**3 / 3), lambda s: s / 512, first=5, step=2,
    )  # fmt: skip


def lambert_convergent(depth):
    """tan(x) = x * numerator / denominator, as polynomials in x^2 without their leading 1."""
    above, below = np.polynomial.Polynomial([0]), np.polynomial.Polynomial([1])
    square = np.polynomial.Polynomial([0, 1])
    for odd in range(2 * depth - 1, 0, -2):
        above, below = below, odd * below - square * above
    return [(part.coef / part.coef[0])[1:] for part in (above, below)]


def trigonometric_functions():
    odd_function("sin", (4, 8), 1.6)
    odd_function("asin", (5, 12), 0.5)
    odd_function("atan", (8, 19), 1)
    parts = zip(
        ["Numerator", "Denominator"], lambert_convergent(5), lambert_convergent(9), strict=True
    )
    for part, short, long in parts:
        meaning = f"(p - 1) / x^2, in x^2, where p is the {part.lower()} of tan(x) / x"
        declare(f"Tan{part}", meaning, np.float32(short), long)


def inverse_of_erf(w):
    """erfinv(x), for w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    depth = w + mp.log1p(x)  # -log(1 - x), without the cancellation
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) + depth, mp.sqrt(w), tol=1e-60)


def error_functions():
    def erf_sensitivity(x):
        """The change in log2(erfc(x)) that changes erf(x) by its own size."""
        return mp.erf(x) / (mp.erfc(x) * LN2)

    polynomial(
        "Log2Erfc", "log2(erfc(x)) / x", (8, 25), [(0, 4), (0, 6)],
        lambda x: mp.log(mp.erfc(x), 2), erf_sensitivity, first=1,
    )  # fmt: skip

    def scaled(t):
        a = 3 * (1 + t) / (1 - t)
        return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a)

    polynomial(
        "ScaledErfc", "((1 + 2a) exp(a^2) erfc(a) - 1) / v, in 2v - 1, where v = a / (a + 3)",
        (10, 23), [(-1, 8 / 14), (-1, 25 / 31)],
        lambda t: (scaled(t) - 1) * 2 / (1 + t), lambda t: scaled(t) * 2 / (1 + t),
    )  # fmt: skip

    def ratio(w):
        return inverse_of_erf(w) / mp.sqrt(-mp.expm1(-w))

    polynomial(
        "Erfinv", "(erfinv(x) / x - sqrt(pi) / 2) / w, in w = -log(1 - x^2)", (8, 19), (0, 4),
        lambda w: ratio(w) - HALF_ROOT_PI, ratio, first=1,
    )  # fmt: skip
    polynomial(
        "ErfinvTail", "erfinv(x) - sqrt(w), in sqrt(w) - 3.5", (10, 28), (-1.5, 1.5),
        lambda u: inverse_of_erf((u + 3.5) ** 2) - (u + 3.5), lambda u: u + 3.5,
    )  # fmt: skip
    polynomial(
        "ErfinvFarTail", "erfinv(x) - sqrt(w), in w^(-1/4) - 0.375", (5, 19),
        [(most**-0.25 - 0.375, 25**-0.25 - 0.375) for most in (104, 745)],
        lambda v: inverse_of_erf((v + 0.375) ** -4) - (v + 0.375) ** -2,
        lambda v: (v + 0.375) ** -2,
    )  # fmt: skip


def gamma_function():
    def slope(u):
        return mp.loggamma(1.5 + u) / (u - 0.5)

    polynomial("Lgamma", "lgamma(2 + t) / t, in t + 1/2", (10, 21), (-0.25, 0.75), slope, slope)
    constant = (mp.log(2 * mp.pi) - 1) / 2
    polynomial(
        "Stirling", "(lgamma(x) - (x - 1/2) (log(x) - 1) - (log(2 pi) - 1) / 2) x, in 1 / x^2",
        (2, 5), (0, 1 / 7.25),
        lambda u: mp.loggamma(1 / u) + (1 / u - 0.5) * (mp.log(u) + 1) - constant,
        lambda u: mp.loggamma(1 / u), first=1, step=2,
    )  # fmt: skip


def erf_piece(eighths):
    """erf(eighths / 8 + r) as a polynomial in r. It is exact at zero and at infinity."""

    def piece(r):
        return mp.erf(eighths / 8 + r)

    if eighths == 31:
        return np.float32([1, 0, 0, 0, 0])
    if eighths == 0:
        return np.float32([0, *fit(np.float32, 0, 1 / 16, range(1, 5), piece, piece)[0]])
    return fit(np.float32, -1 / 16, 1 / 16, range(5), piece, piece)[0]


def tables():
    print("#if FS_AVX512\n// Each of these tables fits two registers. Entry i is 2^(i / 32).")
    roots = np.float32(np.exp2(np.arange(32) / 32))
    print(f"alignas(64) constexpr f32 kRootsOfTwo[32] = {braces(roots)};\n")
    print("// Entry [k][i] is the coefficient of r^k in erf(i / 8 + r).")
    rows = ", ".join(map(braces, zip(*map(erf_piece, range(32)), strict=True)))
    print(f"alignas(64) constexpr f32 kErfPieces[5][32] = {{{rows}}};\n")
    near = (-LN2 / 64, LN2 / 64)
    polynomial("ExpBetweenRoots", "(exp(r) - 1) / r", (2,), near, mp.expm1, mp.exp, first=1)
    polynomial("Exp2BetweenRoots", "(2^r - 1) / r", (2,), (-1 / 64, 1 / 64), exp2m1, exp2, first=1)
    print("#endif\n")


HEADING = """\
// The polynomials of the math functions, lowest degree first. tests/prelude/fit.py prints them.
#pragma once

#include "vector.h"

namespace fs::polynomial {

template <int kTermsF32, int kTermsF64>
struct Coefficients {
  f32 for_f32[kTermsF32];
  f64 for_f64[kTermsF64];
};
"""

if __name__ == "__main__":
    print(HEADING)
    exponentials()
    logarithms()
    trigonometric_functions()
    error_functions()
    gamma_function()
    tables()
    print("}  // namespace fs::polynomial")
