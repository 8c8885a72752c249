from fusile._core import Attention, Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.F16, [None, 129, None])
v1 = b.input(DType.F16, [2, 129, 23])
v2 = b.input(DType.F16, [None, None, 15])
v3 = b.constant(DType.F64, -1)
v4 = b.input(DType.F16, [2, 1, None])
v7 = b.input(DType.Bool, [None, 1, 1])
v8 = b.map(Op.Where, [v7, v4, b.constant(DType.F16, float("-inf"))])
v9 = b.attention(v2, v0, v1, Attention(scale=v3, bias=v8))[0]
b.output(v9)
check(
    b,
    [
        Data("float16", (2, 129, 15), values="special"),
        Data("float16", (2, 129, 23), values="special"),
        Data("float16", (2, 2, 15), values="special"),
        Data("float16", (2, 1, 129), values="special"),
        Data("bool", (2, 1, 1), values="special"),
    ],
)
