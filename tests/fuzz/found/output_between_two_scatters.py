from fusile._core import Builder, DType, axis
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0, v1 = b.input(DType.F32, [8]), b.input(DType.F32, [2])
v2 = b.scatter(v0, b.slice(v0, 0, 0, 3), [axis(0) + 1])
b.output(b.copy(v2))
b.update(v0, b.scatter(v2, v1, [axis(0) + 5]))
check(b, [Data("float32", (8,)), Data("float32", (2,), seed=1)])
