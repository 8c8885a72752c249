"""Small graphs where a short cut would part from ONNX Runtime."""

import numpy as np
import pytest
from test_onnx import check, model_of, normal, session_of

from fusile import Error


def test_a_float16_value_equals_its_own_maximum():
    text = """(float16[1, 2, 9, 9] x) => (bool[1, 2, 9, 9] y) {
        z = Sigmoid(x)
        most = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(z)
        y = Equal(z, most)
    }"""
    x = np.random.default_rng(0).permutation(np.linspace(-2, 2, 162)).reshape(1, 2, 9, 9)
    check(model_of(text), {"x": x.astype(np.float16)})


# Each computes `y` from the size `n`, and has its own constants.
OF_A_SIZE = {
    "a select of bytes": """<int64 k = {3}, uint8 a = {1}, uint8 b = {5}> {
        n = Size(x) c = Greater(n, k) w = Where(c, a, b) y = Cast<to = 11>(w) }""",
    "a select of the least int32": """<int64 k = {3}, int32 a = {-2147483648}, int32 b = {5}> {
        n = Size(x) c = Greater(n, k) w = Where(c, a, b) y = Cast<to = 11>(w) }""",
    "a hash in int32": """<int32 k = {1103515245}, int32 m = {1000}> {
        n = Size(x) c = Cast<to = 6>(n) w = Mul(c, k) r = Mod(w, m) y = Cast<to = 11>(r) }""",
    "a hash in int64": """<int64 k = {6364136223846793005}, int64 m = {1000}> {
        n = Size(x) w = Mul(n, k) r = Mod(w, m) y = Cast<to = 11>(r) }""",
    "a float beyond int64": """{
        n = Size(x) c = Cast<to = 1>(n) d = Mul(c, c) e = Mul(d, d) y = Cast<to = 11>(e) }""",
    "a square in float32": """<int64 m = {1000}> {
        n = Size(x) c = Cast<to = 1>(n) d = Mul(c, c) e = Cast<to = 7>(d) r = Mod(e, m)
        y = Cast<to = 11>(r) }""",
    "an area in float32": """<float k = {4097}, int64 m = {1000}> {
        n = Size(x) c = Cast<to = 1>(n) d = Mul(c, k) e = Cast<to = 7>(d) r = Mod(e, m)
        y = Cast<to = 11>(r) }""",
    "a square that is cast to float32": """<int64 m = {1000}> {
        n = Size(x) d = Mul(n, n) c = Cast<to = 1>(d) e = Cast<to = 7>(c) r = Mod(e, m)
        y = Cast<to = 11>(r) }""",
    "rounding by a large sum": """<float k = {12582912}, float q = {0.25}> {
        n = Size(x) c = Cast<to = 1>(n) d = Mul(c, q) w = Add(d, k) r = Sub(w, k) e = Ceil(r)
        y = Cast<to = 11>(e) }""",
}


@pytest.mark.parametrize("name", OF_A_SIZE)
def test_arithmetic_on_a_size_wraps_and_rounds_in_its_type(name):
    model = model_of(f"(float[size] x) => (double y) {OF_A_SIZE[name]}")
    check(model, *({"x": normal(n)} for n in (2, 5, 5001, 100_000)))


def test_a_list_of_fractions_is_refused_as_integers():
    session = session_of("(int64[2] x) => (int64[2] y) { y = Neg(x) }")
    assert session.run(None, {"x": [1.0, 2]})[0].tolist() == [-1, -2]
    with pytest.raises(Error, match="'x' has numbers that int64 cannot hold"):
        session.run(None, {"x": [1.7, 2]})


def test_a_select_of_bools_on_a_size():
    session = session_of("""(float[size] x) => (bool y) <int64 k = {3}, bool a = {0}> {
        n = Size(x) c = Greater(n, k) b = Not(a) y = Where(c, a, b)
    }""")
    assert [session.run(None, {"x": normal(n)})[0] for n in (2, 5)] == [True, False]


def test_a_row_whose_norm_underflows_gives_zeros():
    model = model_of("(float[2, 2] x) => (float[2, 2] y) { y = LpNormalization(x) }")
    check(model, {"x": np.float32([[3e-25, 4e-25], [3, 4]])})


def test_an_old_resize_may_shrink_one_axis_and_grow_another():
    text = "(float[1, 1, 5, 5] x) => (float[1, 1, 3, 10] y) { y = Resize(x, scales) }"
    check(model_of(text, 10, scales=np.float32([1, 1, 0.6, 2])), {"x": normal(1, 1, 5, 5)})


def test_a_backward_slice_clamps_a_start_that_is_a_size():
    text = """(float[n] x, float[m] z) => (float[k] y)
        <int64[1] end = {-1000}, int64[1] axis = {0}, int64[1] step = {-1}> {
        shape = Shape(z) start = Neg(shape) y = Slice(x, start, end, axis, step)
    }"""
    check(model_of(text), *({"x": normal(3), "z": normal(m)} for m in (2, 5)))
