from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v2 = b.input(DType.BF16, [128, 1])
v4 = b.input(DType.BF16, [63, 12])
v5 = b.permute(v4, [1, 0])
v9 = b.reduce(Op.Add, b.map(Op.Mul, [b.unsqueeze(v2, -1), b.unsqueeze(v5, -3)]), [-2])
b.output(v9)
check(
    b,
    [Data("bfloat16", (128, 1), values="special"), Data("bfloat16", (63, 12), values="special")],
)
