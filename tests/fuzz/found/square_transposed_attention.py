from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
shapes = [(32, 8), (8, 48), (32, 48)]
q, k, v = (b.input(DType.F32, list(shape)) for shape in shapes)
s = b.matmul(q, k)
terms = b.map(Op.Mul, [b.unsqueeze(b.softmax(s, 1), 0), b.unsqueeze(v, 1)])
b.output(b.reduce(Op.Add, terms, [2]))
b.output(b.reduce(Op.Max, s, [1]))
check(b, [Data("float32", shape, seed=i) for i, shape in enumerate(shapes)])
