from fusile._core import Builder, DType
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.F32, [1])
v11 = b.constant(DType.F32, 2)
v12 = b.pad(v0, 0, 1, 0, v11)
b.output(v0)
b.output(v12)
check(
    b,
    [Data("float32", (1,), at_start=True)],
)
