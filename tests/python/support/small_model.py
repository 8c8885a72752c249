"""A model that uses every part of the file format. tests/data/version1.fusile was made from it.

It looks up `ids`, multiplies the rows by a weight and scales them. It adds the columns' sums to its
state, and gives the rows, the tangent of the new state, and `step` plus the number of ids.
"""

import numpy as np

from fusile._core import Builder, DType, Exporter, Extent, Op, Port

TABLE = np.sin(np.arange(20 * 40, dtype=np.float32)).reshape(20, 40)
WEIGHT = np.cos(np.arange(40 * 48, dtype=np.float32) ** 2).reshape(40, 48) / 8
FIRST_TOTAL = np.arange(48) / 64


def _ignore(stage, done, total):
    pass


def export(path, targets, listener=_ignore):
    b = Builder()
    ids = b.input(DType.I64, [None])
    total = b.input(DType.F64, [48])
    scale, step = b.real_input(), b.integer_input()
    table, weight = (b.weight(DType.F32, w.shape, [w.shape[1], 1]) for w in (TABLE, WEIGHT))
    product = b.matmul(b.index_select(table, 0, ids), weight)
    rows = b.map(Op.Mul, [product, b.cast(scale, DType.F32)])
    new_total = b.map(Op.Add, [total, b.cast(b.reduce(Op.Add, rows, [0]), DType.F64)])
    b.update(total, new_total)
    b.output(rows)
    b.output(b.map(Op.Tan, [new_total]))
    b.output_size(step + b.shape(ids)[0])
    ports = [
        Port("ids", "input", [Extent("length", 1, 100, 4)], [0]),
        Port("total", "state", [Extent("", 48, 48, 48)], [0]),
        Port("scale", "input", [], []),
        Port("step", "input", [Extent("step", 0, 1000, 0)], []),
    ]
    initial, names = [None, FIRST_TOTAL, None, None], ["rows", "tangent", "next"]
    exporter = Exporter(path)
    try:
        for target in targets:
            exporter.add_target(target, b, ports, initial, [TABLE, WEIGHT], names, listener)
        exporter.finish()
    finally:
        exporter.discard()


def check(model):
    """Calls a `_core.Model` of it several times."""
    state, total = model.new_state(), FIRST_TOTAL
    for length in (1, 2, 5, 100):
        ids = np.arange(length) * 7 % 20
        rows, tangent, following = model.run([ids, 0.01, 3], state)
        expected = TABLE[ids].astype(np.float64) @ WEIGHT * 0.01
        total = total + expected.sum(0)
        np.testing.assert_allclose(rows, expected, atol=1e-6)
        np.testing.assert_allclose(tangent, np.tan(total), atol=1e-4)
        assert following == 3 + length
