from fusile._core import Builder, DType, Op, axis, indirect
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.BF16, [None, None])
v1 = b.input(DType.BF16, [None, None])
v2 = b.input(DType.I64, [None, 1])
v3 = b.scatter(v0, v1, [indirect(0), axis(1)], [v2], Op.Add, False)
b.output(v3)
check(
    b,
    [
        Data("bfloat16", (12, 9), values="special", seed=909),
        Data("bfloat16", (9, 9), values="special", seed=392),
        Data("int64", (9, 1), values=range(12), seed=795),
    ],
)
