from fusile._core import Builder, Convolution, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.BF16, [None, None, 18, None])
v1 = b.input(DType.BF16, [24, 6, 1, 1])
v2 = b.convolution(v0, v1, Convolution([1, 3], [1, 1], [1, 1], [2, 0], 3, False))
v3 = b.cast(v2, DType.BF16)
v4 = b.transposed_convolution(
    v3, v1, b.shape(v0)[2:], Convolution([1, 3], [1, 1], [1, 1], [2, 0], 3, False)
)
v5 = b.var_mean(v4, [0, 1], 0, True)[0]
v15 = b.input(DType.F32, [12, 18])
v16 = b.matmul(v15, v5, False)
v18 = b.input(DType.F32, [None, 18, 12, 1])
v19 = b.map(Op.Pow, [v18, v16])
b.output(v19)
check(
    b,
    [
        Data("bfloat16", (1, 18, 18, 12), values="wide", seed=483),
        Data("bfloat16", (24, 6, 1, 1), values="wide", seed=762),
        Data("float32", (12, 18)),
        Data("float32", (1, 18, 12, 1)),
    ],
)
