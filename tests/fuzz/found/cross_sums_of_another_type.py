from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
shapes = [(72, 8), (8, 72), (72, 8)]
q, k, v = (b.input(DType.F32, list(shape)) for shape in shapes)
s = b.matmul(q, k)
b.output(b.matmul(b.cast(s, DType.F64), b.cast(v, DType.F64)))
b.output(b.reduce(Op.Add, s, [0]))
check(b, [Data("float32", shape, seed=i) for i, shape in enumerate(shapes)])
