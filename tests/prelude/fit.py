"""Prints the coefficients of src/cpu/prelude/math.h, lowest degree first, and its tables.h."""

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


def fit(low, high, powers, function, scale):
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
    return rounded


def show(name, values):
    print(f"{name}:", ", ".join(f"{np.float32(value)!s}f" for value in values))


def exp2m1(x):
    return np.expm1(x * LN2)


def main():
    half = LN2 / 2
    show("exp", fit(-half, half, range(1, 6), np.expm1, np.exp))
    show("exp2", fit(-0.5, 0.5, range(1, 6), exp2m1, np.exp2))
    show("expm1", fit(-half, half, range(2, 7), lambda x: np.expm1(x) - x, np.expm1))
    show("log1p", fit(-0.25, 0.5, range(2, 10), lambda x: np.log1p(x) - x, np.log1p))
    show("tanh", fit(0, half / 2, (3, 5), lambda x: np.tanh(x) - x, np.tanh))
    show("sin", fit(0, 1.6, (3, 5, 7, 9), lambda x: np.sin(x) - x, np.sin))
    show("erf, log2(erfc)", fit(0, 4, range(1, 9), lambda x: np.log2(erfc(x)), erf_sensitivity))
    show("erf, exp2m1", fit(-0.5, 0.5, range(1, 7), exp2m1, exp2m1))

    show("exp, by table", fit(-half / 32, half / 32, (1, 2), np.expm1, np.exp))
    show("exp2, by table", fit(-1 / 64, 1 / 64, (1, 2), exp2m1, np.exp2))
    show("kRootsOfTwo", np.exp2(np.arange(32) / 32))
    for power, row in enumerate(zip(*map(erf_piece, range(32)), strict=True)):
        show(f"kErfPieces[{power}]", row)


def erf_piece(eighths):
    """erf(eighths / 8 + r) as a polynomial in r. It is exact at zero and at infinity."""

    def piece(r):
        return erf(eighths / 8 + r)

    if eighths == 0:
        return [0, *fit(0, 1 / 16, range(1, 5), piece, piece)]
    return [1, 0, 0, 0, 0] if eighths == 31 else fit(-1 / 16, 1 / 16, range(5), piece, piece)


def erf_sensitivity(x):
    """The change in log2(erfc(x)) that changes erf(x) by its own size."""
    return erf(x) / (erfc(x) * LN2)


if __name__ == "__main__":
    main()
