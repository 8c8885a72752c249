"""An exported product reads one packed form of its weight, whatever the number of rows."""

import numpy as np
import pytest

from fusile import _core
from fusile._core import Builder, DType, Exporter, Extent, Model, Port

FAMILIES = [*_core.default_cpu_targets(), "avx2"]


@pytest.mark.parametrize("target_name", sorted(set(FAMILIES) & set(_core.cpu_targets())))
@pytest.mark.parametrize(
    "types", [("F32", "F32"), ("BF16", "BF16"), ("U8", "I8")], ids=lambda types: types[0]
)
def test_one_row_and_many(tmp_path, target_name, types):
    depth, columns, random = 1001, 203, np.random.default_rng(0)
    left, right = (DType[name] for name in types)
    weight = random.integers(-4, 5, (columns, depth)).astype(right.spelling)
    b = Builder()
    matrix = b.permute(b.weight(right, weight.shape, [depth, 1]), [1, 0])
    b.output(b.matmul(b.input(left, [None, depth]), matrix))
    port = Port("x", "input", [Extent("rows", 1, 99, 1), Extent("", depth, depth, depth)], [0, 1])
    exporter = Exporter(tmp_path / "product")
    exporter.add_target(target_name, b, [port], [None], [weight], ["y"], lambda *_: None)
    exporter.finish()

    ((*_, weight_bytes, _),) = _core.inspect_file(tmp_path / "product").targets
    assert weight_bytes < 1.4 * weight.nbytes
    model = Model(tmp_path / "product", None, None)
    for rows in 1, 2, 99:
        x = random.integers(0, 5, (rows, depth)).astype(left.spelling)
        expected = x.astype(np.float64) @ weight.T.astype(np.float64)
        np.testing.assert_array_equal(model.run([x], None)[0], expected)
