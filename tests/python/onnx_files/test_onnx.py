"""`fusile.onnx`: its interface, its refusals, and what is worked out from sizes."""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from processes import run

import fusile
from fusile import Error, _core
from fusile._onnx.reading import Network
from fusile._onnx.variant import Variant
from fusile.onnx import InferenceSession, SessionOptions, backend

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def model_of(text, opset=18, **initialisers):
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")
    for name, array in initialisers.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def session_of(text, opset=18, **initialisers):
    return InferenceSession(model_of(text, opset, **initialisers).SerializeToString())


def check(model, *feeds, tolerance=1e-5):
    """Against ONNX Runtime. Gives the number of plans that it took."""
    contents, plans = model.SerializeToString(), fusile.stats()["plans"]
    ours, theirs = InferenceSession(contents), onnxruntime.InferenceSession(contents)
    for feed in feeds:
        for found, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    return fusile.stats()["plans"] - plans


LINEAR = (
    "(float[batch, 8] x) => (float[batch, 4] y, float[batch, 4] z) { y = MatMul(x, w) z = Relu(y) }"
)
WEIGHT = normal(8, 4)


@pytest.fixture
def linear(tmp_path):
    onnx.save(model_of(LINEAR, w=WEIGHT), tmp_path / "linear.onnx")
    return tmp_path / "linear.onnx"


def test_a_session_has_onnx_runtimes_interface(linear):
    options = SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = fusile.onnx.GraphOptimizationLevel.ORT_ENABLE_ALL
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not available"):
        ours = InferenceSession(
            str(linear), options, ["CUDAExecutionProvider", "CPUExecutionProvider"]
        )
    theirs = onnxruntime.InferenceSession(linear)
    for method in "get_inputs", "get_outputs":
        found, expected = (
            [(p.name, p.type, p.shape) for p in getattr(s, method)()] for s in (ours, theirs)
        )
        assert found == expected
    x = normal(3, 8)
    z, y = ours.run(["z", "y"], {"x": x.tolist()})
    np.testing.assert_allclose(y, x @ WEIGHT, atol=1e-5)
    np.testing.assert_array_equal(z, np.maximum(y, 0))


def test_threads_share_a_session(linear):
    session, inputs = InferenceSession(linear), [normal(n, 8) for n in range(2, 40)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda x: session.run(["y"], {"x": x})[0], inputs)
        for x, y in zip(inputs, outputs, strict=True):
            np.testing.assert_allclose(y, x @ WEIGHT, atol=1e-5)


def test_it_loads_runs_and_exports_without_pytorch(linear):
    script = f"""
        import sys; sys.modules["torch"] = None
        from fusile._command import main
        x = np.ones((3, 8), np.float32)
        direct = fusile.load("{linear}")(x=x)
        assert main(["export", "{linear}", "--cpu", "portable"]) == 0
        model = fusile.load("{linear.with_suffix(".fusile")}")
        np.testing.assert_allclose(model(x), direct, atol=1e-5)
        print(model.inputs[0].shape, [port.name for port in model.outputs])
    """
    assert run(script).endswith("('batch', 8) ['y', 'z']")


def test_without_the_onnx_package_the_error_names_the_extra():
    script = "import sys; sys.modules['onnx'] = None; import fusile.onnx"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install fusile[onnx]" in done.stderr


def test_the_backend_runs_one_node():
    node = helper.make_node("Sub", ["a", "b"], ["c"])
    assert backend.run_node(node, [np.arange(3), np.int64(1)])["c"].tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "input 'x' is missing"),
        ({"x": normal(1, 8), "y": 0}, "there is no input 'y'"),
        ({"x": normal(1, 8), "w": WEIGHT}, "'w' is an initialiser"),
        ({"x": np.ones((1, 8))}, "'x' must be float32, but is float64"),
        ({"x": normal(8)}, r"'x' must have rank 2, as in \['batch', 8\]"),
        ({"x": normal(1, 7)}, r"'x' must have shape \['batch', 8\], but has \[1, 7\]"),
        ({"x": "text"}, "'x' is no array"),
    ],
)
def test_a_wrong_input_is_named(linear, feed, message):
    with pytest.raises(Error, match=message):
        InferenceSession(linear).run(None, feed)


# Sizes.

SPLIT_HEADS = """(float[batch, length, 12] x) => (float y, int64 positions) {
    shape = Shape(x)
    one = Constant<value_int = 1>()
    zero = Constant<value_int = 0>()
    length = Gather(shape, one)
    leading = Shape<end = 2>(x)
    heads = Constant<value_ints = [3, -1]>()
    split = Concat<axis = 0>(leading, heads)
    y = Reshape(x, split)
    counted = Range(zero, length, one)
    open = Constant<value_ints = [-1, -1]>()
    is_open = Equal(leading, open)
    wanted = Where(is_open, one, leading)
    positions = Expand(counted, wanted)
}"""


def test_arithmetic_on_shapes_needs_one_plan_for_every_size():
    feeds = [{"x": normal(*sizes, 12)} for sizes in [(2, 5), (3, 17), (7, 2)]]
    assert check(model_of(SPLIT_HEADS), *feeds) == 1


def test_sizes_that_pass_through_floats_stay_symbols():
    text = """(float[n] x) => (float y) {
        n = Shape(x)
        real = Cast<to = 1>(n)
        share = Constant<value_float = 0.75>()
        scaled = Mul(real, share)
        floored = Floor(scaled)
        end = Cast<to = 7>(floored)
        start = Constant<value_ints = [0]>()
        y = Slice(x, start, end)
    }"""
    assert check(model_of(text), *({"x": normal(n)} for n in (9, 10, 11, 12))) == 1


@pytest.mark.parametrize(
    ("steps", "is_formula"),
    [
        ("k = Constant<value_int = 4>() size = Mod(n, k)", True),
        ("k = Constant<value_float = 16.0>() root = Pow(k, half) size = Cast<to = 7>(root)", True),
        ("root = Sqrt(real) size = Cast<to = 7>(root)", False),
        ("k = Constant<value_float = 0.7>() part = Mul(real, k) size = Cast<to = 7>(part)", False),
        (
            "k = Constant<value_float=41.0>() q = Div(real, k) r = Mul(q, k) size = Cast<to=7>(r)",
            False,
        ),
    ],
)
def test_sizes_are_what_the_graphs_own_types_give(steps, is_formula):
    text = f"""(float[n] x) => (int64[m] y) {{
        n = Shape(x)
        real = Cast<to = 1>(n)
        half = Constant<value_float = 0.5>()
        {steps}
        shape = Reshape(size, one)
        y = ConstantOfShape<value = int64[1] {{1}}>(shape)
    }}"""
    model = model_of(text, one=np.array([1]))
    check(model, *({"x": normal(n)} for n in (1, 10, 17)))
    assert Variant(Network(model.SerializeToString()), None).is_finished == is_formula


def test_a_shape_may_be_an_input():
    text = "(float[a, b] x, int64[2] shape) => (float y) { y = Reshape(x, shape) }"
    feeds = [{"x": normal(4, 6), "shape": np.array(s)} for s in [(3, 8), (8, 3), (0, -1), (-1, 2)]]
    check(model_of(text), *feeds, feeds[0])


def test_a_dynamic_extent_of_one_broadcasts_whatever_its_name():
    text = "(float[n, 3] a, float[n, m] b) => (float y) { y = Add(a, b) }"
    shapes = [(2, 2, 3), (2, 1, 3), (1, 4, 1), (1, 1, 3), (5, 5, 3)]
    check(model_of(text), *({"a": normal(i, 3), "b": normal(j, m)} for i, j, m in shapes))
    with pytest.raises(Error, match=r"Add .*'y'.*\[2, 3\] and \[4, 3\] do not match"):
        session_of(text).run(None, {"a": normal(2, 3), "b": normal(4, 3)})


def test_empty_inputs_run():
    text = (
        "(float[b, past, 2] old, float[b, n, 2] new) => (float y) { y = Concat<axis=1>(old, new) }"
    )
    check(model_of(text), *({"old": normal(2, n, 2), "new": normal(2, 3, 2)} for n in (0, 3, 0)))


SQUEEZE_IF_ONE = """(float[a, b] x) => (float y) {
    last = Shape<start = 1>(x)
    one = Constant<value_ints = [1]>()
    is_one = Equal(last, one)
    y = If(is_one) <
        then_branch = squeezed () => (float z) { z = Squeeze(x, one) },
        else_branch = negated () => (float z) { z = Neg(x) }
    >
}"""


def test_if_on_a_size_takes_each_branch():
    check(model_of(SQUEEZE_IF_ONE), *({"x": normal(3, n)} for n in (4, 1, 5, 1)))


def test_what_depends_on_the_call_is_refused_at_export(tmp_path):
    onnx.save(model_of(SQUEEZE_IF_ONE), tmp_path / "m.onnx")
    with pytest.raises(Error, match=r"If with output 'y' needs the value of a size"):
        fusile.export(tmp_path / "m.onnx", tmp_path / "m.fusile")
    assert os.listdir(tmp_path) == ["m.onnx"]


# Ops, where ONNX's own tests say little.


def test_attention_that_is_spelled_out_is_one_kernel():
    text = """(float[b, 2, n, 32] q, float[b, 2, n, 32] k, float[b, 2, n, 32] v,
        float[b, 1, 1, n] m) => (float y) {
        keys = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, keys)
        root = Constant<value_float = 5.65>()
        scaled = Div(scores, root)
        masked = Add(scaled, m)
        weights = Softmax<axis = -1>(masked)
        is_nan = IsNaN(weights)
        zero = Constant<value_float = 0.0>()
        safe = Where(is_nan, zero, weights)
        y = MatMul(safe, v)
    }"""
    feed = {name: normal(2, 2, 100, 32) for name in "qkv"} | {"m": normal(2, 1, 1, 100)}
    feed["m"][1] = -np.inf
    launches = fusile.stats()["launches"]
    check(model_of(text), feed)
    assert fusile.stats()["launches"] - launches == 1


@pytest.mark.parametrize("opset", [9, 11, 12])
def test_old_opsets_keep_their_meanings(opset):
    text = """(float[2, 3, 4] x) => (float y, float z) {
        rows = Softmax(x)
        total = ReduceSum<axes = [2]>(rows)
        y = Squeeze<axes = [2]>(total)
        z, rest = Split<axis = 2, split = [1, 3]>(x)
    }"""
    check(model_of(text, opset), {"x": normal(2, 3, 4)})


def test_converted_ops_keep_their_meanings():
    text = """(float[1, 1, 1, 10] x) => (float y) {
        padded = Pad<pads = [0, 0, 0, 0, 0, 0, 0, 5]>(x)
        y = Resize(padded, scales)
    }"""
    check(model_of(text, 10, scales=np.float32([1, 1, 1, 0.6])), {"x": normal(1, 1, 1, 10)})


def test_nodes_may_come_in_any_order():
    check(model_of("(float[n] x) => (float y) { y = Neg(a) a = Abs(x) }"), {"x": normal(3)})


def test_a_square_of_float16_does_not_overflow():
    text = """(float16[4] x) => (float16 y) {
        squares = Mul(x, x)
        mean = ReduceMean(squares)
        root = Sqrt(mean)
        y = Div(x, root)
    }"""
    check(model_of(text), {"x": np.float16([400, 1, 2, -3])}, tolerance=1e-3)


def test_an_exported_cache_may_start_empty(tmp_path):
    text = "(float[b, past] old, float[b, 1] new) => (float y) { y = Concat<axis = 1>(old, new) }"
    onnx.save(model_of(text), tmp_path / "m.onnx")
    fusile.export(tmp_path / "m.onnx", tmp_path / "m.fusile", cpu="portable")
    new = normal(2, 1)
    np.testing.assert_array_equal(fusile.load(tmp_path / "m.fusile")(normal(2, 0), new)[0], new)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_file_from_onnx_runtimes_quantiser(tmp_path, form):
    from onnxruntime import quantization

    text = """(float[n, 3, 8, 8] x) => (float[n, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, filters)
        gate = Sigmoid(a)
        gated = Mul(a, gate)
        total = Add(gated, a)
        joined = Concat<axis = 1>(total, a)
        pooled = GlobalAveragePool(joined)
        flat = Flatten(pooled)
        y = Gemm(flat, w, bias)
    }"""
    model = model_of(text, filters=normal(4, 3, 3, 3), w=normal(8, 5), bias=normal(5))
    del model.opset_import[1:]
    onnx.save(model, tmp_path / "m.onnx")
    feed = {"x": normal(4, 3, 8, 8)}

    class Calibration(quantization.CalibrationDataReader):
        get_next = functools.partial(next, iter([feed]), None)

    paths = tmp_path / "m.onnx", tmp_path / "q.onnx"
    quantization.quantize_static(*paths, Calibration(), quantization.QuantFormat[form])
    # Without VNNI, ONNX Runtime's products of bytes saturate at 16 bits unless it is told not to.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(form == "QDQ")))
    (found,) = InferenceSession(paths[1]).run(None, feed)
    (expected,) = onnxruntime.InferenceSession(paths[1], options).run(None, feed)
    assert abs(found - expected).max() <= 2.01 * np.ptp(expected) / 255  # two steps of a byte


def test_a_models_own_functions_are_inlined():
    model = model_of("(float[n] x) => (float y) { y = local.Twice(x) }")
    header = '<domain: "local", opset_import: ["": 18]>'
    model.functions.append(
        onnx.parser.parse_function(header + "Twice (a) => (b) { b = Add(a, a) }")
    )
    check(model, {"x": normal(5)})


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_matmul_n_bits(bits, has_zeros):
    text = f"""(float[n, 96] x) => (float y) {{
        y = com.microsoft.MatMulNBits<K = 96, N = 40, bits = {bits}, block_size = 32>(
            x, codes, scales{", zeros" * has_zeros})
    }}"""
    tensors = {"codes": RANDOM.integers(256, size=(40, 3, 4 * bits), dtype=np.uint8)}
    tensors["scales"] = normal(40, 3) / 2**bits
    if has_zeros:
        tensors["zeros"] = RANDOM.integers(256, size=(40, 2 if bits == 4 else 3), dtype=np.uint8)
    check(model_of(text, **tensors), *({"x": normal(n, 96)} for n in (1, 30)), tolerance=1e-4)


def test_weights_of_four_bits_are_dequantised_by_blocks():
    text = """(float[n, 64] x) => (float y) {
        w = DequantizeLinear<axis = 0, block_size = 32>(codes, scales)
        y = MatMul(x, w)
    }"""
    codes, scales = RANDOM.integers(-8, 8, (64, 15)), normal(2, 15)
    model = model_of(text, 21, scales=scales)
    model.graph.initializer.append(helper.make_tensor("codes", TensorProto.INT4, [64, 15], codes))
    x = normal(3, 64)
    (y,) = InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(y, x @ (codes * scales.repeat(32, 0)), atol=1e-3)


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_recurrent_layers_stop_at_each_sequences_length(kind):
    text = f"""(float[t, b, 5] x, int32[b] lengths) => (float y, float h) {{
        y, h = {kind}<hidden_size = 6, direction = "bidirectional">(x, w, r, bias, lengths)
    }}"""
    rows = {"GRU": 18, "LSTM": 24}[kind]
    model = model_of(text, w=normal(2, rows, 5), r=normal(2, rows, 6), bias=normal(2, 2 * rows))
    check(model, {"x": normal(3, 2, 5), "lengths": np.array([3, 1], np.int32)})


def test_top_k_of_long_rows():
    text = "(float[2, n] x) => (float y, int64 i) { y, i = TopK(x, k) }"
    check(model_of(text, k=np.array([50])), {"x": normal(2, 5000)})


# Refusals.


def test_all_that_is_unsupported_is_listed_at_load():
    model = model_of("""(float[n, 3] x) => (float y) {
        [first] a = NonZero(x)
        [second] b = NonZero(x)
        [third] c = Unique(a)
        total = ReduceSum<keepdims = 0>(x)
        is_set = Cast<to = 9>(total)
        [choice] y = If(is_set) <
            then_branch = one () => (float z) { [inner] z = Det(x) },
            else_branch = other () => (float z) { z = Neg(x) }
        >
        [narrow] d = Cast<to = 22>(x)
    }""")
    with pytest.raises(Error) as caught:
        InferenceSession(model.SerializeToString())
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "the op 'NonZero' is not supported. Nodes 'first', 'second'.",
        "the op 'Unique' is not supported. Node 'third'.",
        "the op 'Det' is not supported. Node 'inner'.",
        "If: its condition is computed from data. Node 'choice'.",
        "Cast: the type int4 is not supported. Node 'narrow'.",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, nothing)", "nothing gives 'nothing'"),
        ("z = Neg(x)", "an output: nothing gives 'y'"),
        ("y = MatMul(x)", "MatMul: its inputs or attributes are not supported"),
        ("y = Relu<slope = 1>(x)", "Relu: its inputs or attributes are not supported"),
        ("y = Softmax<axis = 5>(x)", "there is no axis 5"),
        ("y = Transpose<perm = [0, 0]>(x)", "axis 0 is repeated"),
        ("y = Flatten<axis = 3>(x)", "there is no axis 3"),
    ],
)
def test_a_malformed_node_is_refused(body, message):
    with pytest.raises(Error, match=message):
        session_of(f"(float[2, 3] x) => (float y) {{ {body} }}")


def test_a_damaged_file_gets_an_error_whatever_the_damage(linear):
    whole = linear.read_bytes()
    for contents in [b"", b"text", whole + bytes(1 << 28), whole[:-9], whole[: len(whole) // 2]]:
        with pytest.raises(Error, match="damaged, or is no ONNX file"):
            InferenceSession(contents)
    with pytest.raises(Error, match=r"cannot read .*No such file"):
        InferenceSession(linear.with_name("missing.onnx"))
    refused = 0
    models = model_of(SPLIT_HEADS), model_of(SQUEEZE_IF_ONE), model_of(LINEAR, w=WEIGHT)
    for whole in [model.SerializeToString() for model in models]:
        for _ in range(1000):
            changed = bytearray(whole)
            changed[RANDOM.integers(len(whole))] = RANDOM.integers(256)
            try:
                InferenceSession(bytes(changed))
            except Error as error:
                assert not isinstance(error, _core.InternalError)
                refused += 1
    assert refused > 1000


def test_a_file_may_be_overwritten_while_its_session_lives(linear):
    session, x = InferenceSession(linear), normal(3, 8)
    with linear.open("r+b") as file:
        file.write(bytes(linear.stat().st_size))
    np.testing.assert_allclose(session.run(["y"], {"x": x})[0], x @ WEIGHT, 1e-5, 1e-5)


def test_a_model_that_is_written_in_pieces_is_their_merge():
    piece = onnx.ModelProto()
    piece.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    session = InferenceSession(piece.SerializeToString() + model_of(LINEAR).SerializeToString())
    x = normal(3, 8)
    np.testing.assert_allclose(session.run(["y"], {"x": x})[0], x @ WEIGHT, 1e-5, 1e-5)


def test_only_nodes_that_are_equal_share_their_results():
    body = """(float[3, 4] x) => (float[3, 4] a, float[3, 4] b, float[3, 4] c, float[3, 4] d) {
        a = Softmax<axis = 0>(x)  b = Softmax<axis = 1>(x)  c = Softmax<axis = 0>(x)
        d = Softmax<axis = 0>(b) }"""
    check(model_of(body), {"x": normal(3, 4)})


def test_a_tensor_that_does_not_fit_its_shape_is_refused():
    model = model_of(LINEAR, w=WEIGHT)
    model.graph.initializer[0].dims[0] = 2**60
    with pytest.raises(Error, match="data of tensor 'w' does not fit its shape"):
        InferenceSession(model.SerializeToString())


@pytest.fixture
def external(tmp_path):
    """Saves the linear model with its weight's data at a location, and gives the model's path."""
    folder = tmp_path / "model"
    folder.mkdir()
    for home in folder, tmp_path:
        (home / "w.bin").write_bytes(b"..." + WEIGHT.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")

    def save(location, offset=3):
        model = model_of(LINEAR, w=WEIGHT)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
        model.graph.initializer[0].ClearField("raw_data")
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return folder / "m.onnx"

    return save


def test_external_data_is_read(external):
    x = normal(2, 8)
    (y,) = InferenceSession(external("w.bin")).run(["y"], {"x": x})
    np.testing.assert_allclose(y, x @ WEIGHT, atol=1e-5)


def test_external_data_that_is_missing_short_or_elsewhere_is_refused(external, tmp_path):
    for location in "../w.bin", str(tmp_path / "w.bin"), "link.bin":
        with pytest.raises(Error, match="outside the model's folder"):
            InferenceSession(external(location))
    with pytest.raises(Error, match=r"'w' has its data in 'lost\.bin', but there is no such file"):
        InferenceSession(external("lost.bin"))
    with pytest.raises(Error, match="up to byte 132, but that has 131"):
        InferenceSession(external("w.bin", 4))
    with pytest.raises(Error, match="given as bytes has no folder"):
        InferenceSession(external("w.bin").read_bytes())


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSILE_DUMP_DIR", str(tmp_path))
    name = '*/ "\n#error hostile {} \x1b[2J'
    node = helper.make_node("Gather", ["table", name], [name + "!"], name)
    given = helper.make_tensor_value_info(name, TensorProto.INT64, [name])
    table = numpy_helper.from_array(normal(5, 13), "table")
    output = helper.make_empty_tensor_value_info(name + "!")
    graph = helper.make_graph([node], name, [given], [output], [table])
    session = InferenceSession(helper.make_model(graph).SerializeToString())
    assert session.run(None, {name: np.array([4, 0])})[0].shape == (2, 13)
    with pytest.raises(IndexError, match=r"Gather .*\\n#error hostile .* \\x1b.*7 is out of"):
        session.run(None, {name: np.array([7, 0])})
    sources = [path.read_text() for path in tmp_path.glob("*.cpp")]
    assert sources
    assert not any("hostile" in source for source in sources)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_a_file_that_others_made(name):
    import huggingface_hub
    import transformers

    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ours, theirs = InferenceSession(path), onnxruntime.InferenceSession(path)
    for texts in ["One file."], ["A longer sentence, which has padding beside it.", "Short."] * 2:
        feed = dict(tokenizer(texts, padding=True, return_tensors="np"))
        (found,), (expected,) = ours.run(None, feed), theirs.run(None, feed)
        # A last bit can change how an activation rounds to a byte, and later layers spread that.
        allowed = 1e-5 if name == "model" else 0.1
        assert np.linalg.norm(found - expected) <= allowed * np.linalg.norm(expected)
