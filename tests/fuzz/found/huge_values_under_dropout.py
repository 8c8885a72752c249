from fusile._core import Attention, Builder, DType
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.F32, [None, None, None, None])
v1 = b.input(DType.F32, [None, None, None, None])
v4 = b.input(DType.F32, [None, None, None, None])
v6 = b.attention(
    v4,
    v0,
    v1,
    Attention(
        diagonal=2,
        dropout=(b.constant(DType.F64, 0.25), b.constant(DType.I64, 5), b.constant(DType.I64, 1)),
    ),
)[0]
b.output(v6)
check(
    b,
    [
        Data("float32", (3, 3, 67, 3), values="special", seed=209),
        Data("float32", (3, 3, 67, 15), values="special", seed=851),
        Data("float32", (3, 3, 32, 3), values="special", seed=360),
    ],
)
