from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
x = b.input(DType.F32, [5, 5, 25])
padded = b.pad(x, 1, 1, 1, b.constant(DType.F32, 0))
b.output(b.map(Op.Mul, [x, b.reduce(Op.Add, b.windows(padded, 1, 3, 1), [-1])]))
check(b, [Data("float32", (5, 5, 25))])
