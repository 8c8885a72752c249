from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
shapes = [(48, 8), (8, 130), (130, 8)]
q, k, v = (b.input(DType.F32, list(shape)) for shape in shapes)
s = b.matmul(q, k)
b.output(b.matmul(s, v))
b.output(b.reduce(Op.Add, b.unsqueeze(s, 2), [0, 2]))
check(b, [Data("float32", shape, seed=i) for i, shape in enumerate(shapes)])
