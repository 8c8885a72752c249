from fusile._core import Builder, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

# Both outer products compute the inner one, and a second call finds the first's packed operand.
b = Builder()
inner = b.matmul(b.input(DType.F16, [None, None]), b.input(DType.F16, [None, None]))
outer = [b.matmul(b.input(DType.F32, [None, None]), inner) for _ in range(2)]
b.output(b.map(Op.Add, outer))
layouts = [("float16", (9, 4)), ("float16", (4, 96)), ("float32", (2, 9)), ("float32", (2, 9))]
check(b, *([Data(*each, seed=call + i) for i, each in enumerate(layouts)] for call in (0, 10)))
