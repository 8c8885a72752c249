from fusile._core import Builder, Convolution, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.F16, [None, None, None, None])
v1 = b.input(DType.F16, [None, None, None, 3])
v3 = b.input(DType.F16, [None, None, None, None])
v4 = b.convolution_weight_gradient(
    v3, v0, b.shape(v1)[2:], Convolution([1, 1], [2, 1], [3, 1], [1, 1], 1, True)
)
v5 = b.map(
    Op.Mul, [b.slice(v4, -1, 0, b.shape(v4)[-1] // 2), b.slice(v4, -1, -(b.shape(v4)[-1] // 2))]
)
v8 = b.input(DType.F32, [31, None, 2, 1])
b.update(v8, v5)
check(
    b,
    [
        Data("float16", (2, 16, 2, 2), order=(0, 3, 2, 1), steps=(1, 2, -1, 0)),
        Data("float16", (31, 16, 2, 3), order=(2, 1, 3, 0), at_start=True),
        Data("float16", (2, 31, 2, 2), order=(2, 1, 3, 0), at_start=True),
        Data("float32", (31, 16, 2, 1), order=(1, 2, 3, 0), steps=(1, 2, 2, 2), at_start=True),
    ],
)
