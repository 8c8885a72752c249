from fusile._core import Builder, DType, Op, axis
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.reduce(Op.Add, b.input(DType.F32, [4, 8]), [1])
v1 = b.input(DType.F32, [2])
b.output(b.scatter(b.copy(v0), v1, [axis(0)]))
b.output(b.scatter(b.copy(v0, [1]), v1, [axis(0) + 2]))
check(b, [Data("float32", (4, 8)), Data("float32", (2,), seed=1)])
