from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
x, total = b.input(DType.F32, [None]), b.input(DType.F32, [])
b.update(total, b.map(Op.Add, [total, b.reduce(Op.Add, x, [0])]))
check(b, [Data("float32", (47,), "wide"), Data("float32", ())])
