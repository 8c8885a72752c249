from fusile._core import Builder, Convolution, DType, Op
from tests.fuzz.check import check
from tests.fuzz.data import Data

b = Builder()
v0 = b.input(DType.F32, [None, None, None, None])
v1 = b.input(DType.F32, [None, None, None, 3])
v2 = b.convolution(v0, v1, Convolution([2, 2], [1, 1], [3, 1], [0, 2], 1, False))
v3 = b.map(Op.Lgamma, [v2])
v4 = b.log_softmax(v3, -1)
v5 = b.input(DType.I32, [None, None, None, 1])
v6 = b.gather(v4, -1, v5, False)
v8 = b.input(DType.F32, [None, None, None, 1])
b.update(v8, v6)
check(
    b,
    [
        Data(
            "float32",
            (3, 4, 15, 18),
            values="wide",
            seed=182,
            order=(2, 0, 3, 1),
            pitch=3,
            at_start=True,
            offset=1,
            shared=True,
        ),
        Data(
            "float32",
            (31, 4, 2, 3),
            values="wide",
            seed=618,
            order=(2, 1, 3, 0),
            pitch=3,
            shared=True,
        ),
        Data("int32", (3, 31, 9, 1), values=range(10), seed=825, pitch=3, at_start=True, offset=3),
        Data("float32", (3, 31, 9, 1), values="wide", seed=820, pitch=8, shared=True),
    ],
)
