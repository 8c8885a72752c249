from fusile._core import DType
from tests.fuzz.check import check_frozen
from tests.fuzz.data import Data


def build(b):
    v0 = b.input(DType.F32, [None, 32, 4])
    v1 = b.input(DType.F32, [32, 64])
    b.output(b.matmul(b.permute(v0, [0, 2, 1]), v1))


check_frozen(build, [Data("float32", (97, 32, 4)), Data("float32", (32, 64), frozen=True)])
