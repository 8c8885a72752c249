"""Prints the polynomial coefficients of src/cpu/prelude/math.h, lowest degree first."""

import math

import numpy as np

LN2 = math.log(2)
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def minimax(basis, target):
    """Lawson's iteration: least squares, reweighted towards the largest errors."""
    emphasis = np.ones(len(target))
    for _ in range(300):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target) + 1e-30
        emphasis /= emphasis.sum()
    return solution


def fit(name, low, high, powers, function, scale):
    """Minimises |sum(c * x**power) - function(x)| / scale(x) over float32 coefficients.

    They are rounded one at a time, so that the later ones make up for the earlier.
    """
    x = low + (high - low) * (1 - np.cos(np.pi * (np.arange(1000) + 0.5) / 1000)) / 2
    basis = np.stack([x**power / scale(x) for power in powers], axis=1)
    rest = function(x) / scale(x)
    rounded = []
    for i in range(len(powers)):
        rounded.append(np.float32(minimax(basis[:, i:], rest)[0]))
        rest -= float(rounded[-1]) * basis[:, i]
    print(f"{name}: error {np.abs(rest).max():.1e}:", ", ".join(f"{c!s}f" for c in rounded))


def exp2m1(x):
    return np.expm1(x * LN2)


def main():
    half = LN2 / 2
    fit("exp", -half, half, range(1, 6), np.expm1, np.exp)
    fit("exp2", -0.5, 0.5, range(1, 6), exp2m1, np.exp2)
    fit("expm1", -half, half, range(2, 7), lambda x: np.expm1(x) - x, np.expm1)
    fit("log1p", -0.25, 0.5, range(2, 10), lambda x: np.log1p(x) - x, np.log1p)
    fit("tanh", 0, half / 2, (3, 5), lambda x: np.tanh(x) - x, np.tanh)
    fit("sin", 0, 1.6, (3, 5, 7, 9), lambda x: np.sin(x) - x, np.sin)
    fit("erf, log2(erfc)", 0, 4, range(1, 9), lambda x: np.log2(erfc(x)), erf_sensitivity)
    fit("erf, exp2m1", -0.5, 0.5, range(1, 7), exp2m1, exp2m1)


def erf_sensitivity(x):
    """The change in log2(erfc(x)) that changes erf(x) by its own size."""
    return erf(x) / (erfc(x) * LN2)


if __name__ == "__main__":
    main()
