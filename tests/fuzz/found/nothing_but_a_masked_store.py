from fusile._core import Builder, DType
from tests.fuzz.check import check

b = Builder()
b.output(b.full([3], b.constant(DType.F32, 7)))
check(b, [])
