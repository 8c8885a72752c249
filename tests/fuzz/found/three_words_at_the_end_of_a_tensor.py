from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
x = b.input(DType.F16, [3, 5])
for _ in range(2):
    x = b.map(Op.Sub, [b.slice(x, 0, 1), b.slice(x, 0, 0, -1)])
b.output(x)
check(b, [Data("float16", (3, 5), at_start=True)])
