from fusile._core import Builder, DType, Op, axis
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
q, k = b.input(DType.F32, [None, 8]), b.input(DType.F32, [8, None])
v = b.input(DType.F32, [b.shape(k)[1], 8])
shape = [b.shape(q)[0], b.shape(k)[1]]
sees = b.map(Op.Le, [b.index(shape, shape[1] - 1 - axis(1)), b.index(shape, axis(0) * 1000000)])
s = b.map(Op.Where, [sees, b.matmul(q, k), b.constant(DType.F32, float("-inf"))])
b.output(b.matmul(b.softmax(s, -1), v))
check(b, [Data("float32", (2140, 8)), Data("float32", (8, 70)), Data("float32", (70, 8))])
