from fusile._core import Builder, Convolution, DType
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.F32, [None, None, None, None, None])
v1 = b.input(DType.F32, [None, 2, None, 3, 1])
v2 = b.convolution(v0, v1, Convolution([2, 3, 1], [1, 1, 1], [3, 0, 1], [2, 0, 1], 3, True))
v3 = b.input(DType.F32, [None, 12, None, None, 4])
v4 = b.convolution_weight_gradient(
    v3, v0, b.shape(v1)[2:], Convolution([2, 3, 1], [1, 1, 1], [3, 0, 1], [2, 0, 1], 3, True)
)
v5 = b.cast(v4, DType.F64)
v6 = b.input(DType.F64, [None, 1])
v7 = b.permute(v6, [1, 0])
v8 = b.matmul(v5, v7, True)
v9 = b.input(DType.F64, [12, None, 2, 3, None])
b.update(v9, v8)
check(
    b,
    [
        Data(
            "float32", (2, 6, 6, 4, 2), values="special", seed=692, pitch=3, at_start=True, offset=4
        ),
        Data(
            "float32", (12, 2, 2, 3, 1), values="special", seed=973, order=(2, 4, 0, 1, 3), pitch=3
        ),
        Data(
            "float32", (2, 12, 5, 1, 4), values="special", seed=593, steps=(1, 1, 2, 3, 1), pitch=1
        ),
        Data("float64", (2, 1), values="special", seed=784, order=(1, 0), steps=(2, -1)),
        Data(
            "float64",
            (12, 2, 2, 3, 2),
            values="special",
            seed=414,
            pitch=3,
            at_start=True,
            offset=1,
        ),
    ],
    [
        Data(
            "float32", (2, 6, 6, 4, 2), values="special", seed=909, pitch=3, at_start=True, offset=4
        ),
        Data(
            "float32", (12, 2, 2, 3, 1), values="special", seed=412, order=(2, 4, 0, 1, 3), pitch=3
        ),
        Data(
            "float32", (2, 12, 5, 1, 4), values="special", seed=655, steps=(1, 1, 2, 3, 1), pitch=1
        ),
        Data(
            "float64", (2, 1), values="special", seed=282, order=(1, 0), steps=(2, -1), shared=True
        ),
        Data(
            "float64",
            (12, 2, 2, 3, 2),
            values="special",
            seed=430,
            pitch=3,
            at_start=True,
            offset=5,
            shared=True,
        ),
    ],
    [
        Data(
            "float32", (2, 6, 6, 6, 2), values="special", seed=769, pitch=3, at_start=True, offset=4
        ),
        Data(
            "float32", (12, 2, 2, 3, 1), values="special", seed=116, order=(2, 4, 0, 1, 3), pitch=3
        ),
        Data(
            "float32", (2, 12, 5, 2, 4), values="special", seed=480, steps=(1, 1, 2, 3, 1), pitch=1
        ),
        Data(
            "float64", (2, 1), values="special", seed=481, order=(1, 0), steps=(2, -1), shared=True
        ),
        Data(
            "float64",
            (12, 2, 2, 3, 2),
            values="special",
            seed=452,
            pitch=3,
            at_start=True,
            offset=1,
            shared=True,
        ),
    ],
)
