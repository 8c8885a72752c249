from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.cast(b.input(DType.F16, [16, 32]), DType.I32)
v1 = b.cast(b.input(DType.F16, [16, 32]), DType.I32)
v2 = b.map(Op.Mul, [b.unsqueeze(v0, 1), b.unsqueeze(v1, 0)])
b.output(b.reduce(Op.Add, b.cast(v2, DType.F16), [2]))
check(b, [Data("float16", (16, 32)), Data("float16", (16, 32), seed=1)])
