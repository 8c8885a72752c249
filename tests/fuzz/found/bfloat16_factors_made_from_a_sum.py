from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

# The evaluator reads the factors of a sum of products again. Without their caches it would take the
# first sum anew for every element.
b = Builder()
x = b.input(DType.BF16, [None, None])
scaled = b.cast(b.map(Op.Mul, [x, b.reduce(Op.Add, x, [0, 1], True)]), DType.F32)
b.output(b.reduce(Op.Add, b.map(Op.Mul, [scaled, scaled]), [1]))
check(b, [Data("bfloat16", (256, 256), seed=0)])
