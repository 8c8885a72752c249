"""`fusile.export` of definitions, and `fusile.load`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from exporting import HOST, Function, loaded, program_of  # noqa: F401
from torch.export import Dim

import fusile
from fusile import DataType, Error, FusionDefinition, _core

# ruff: noqa: F811


def defined(record):
    with FusionDefinition() as fd:
        record(fd)
    return fd


def scaled(fd):
    x, factor = fd.define_tensor([-1, 4], contiguity=True), fd.define_scalar(DataType.Float)
    fd.add_output(x * factor)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """A file that adds up `x * self`, starting from 10. Its inputs have awkward names."""

    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.full([4], 10.0))

        def forward(self, state, inputs):
            return self.total.add_((state * inputs).sum(0))

    path = tmp_path_factory.mktemp("counter") / "counter.fusile"
    rows = {0: Dim("rows", min=1, max=100_000)}
    fusile.export(program_of(Counter(), [torch.ones(2, 4), torch.ones(4)], (rows, None)), path)
    return path


def test_a_model_describes_itself(counter):
    model = fusile.load(counter)
    assert model.inputs == [("state", "float32", ("rows", 4)), ("inputs", "float32", (4,))]
    assert model.outputs == [("output", "float32", (4,))]
    assert model.sizes == {"rows": range(1, 100_001)}
    assert model.target == HOST[0]
    assert [target[0] for target in _core.inspect_file(str(counter)).targets] == (
        _core.default_cpu_targets()
    )


def test_states_are_kept_apart_copied_and_reset(counter):
    model = fusile.load(counter)

    def step(state=None):
        named = {"state": ones(1, 4), "inputs": ones(4)}
        return (model(**named) if state is None else model.run(state, **named))[0][0]

    first = model.new_state()
    assert [step(), step(), step(first), step()] == [11, 12, 11, 13]
    second = first.copy()
    assert [step(second), step(second), step(first)] == [12, 13, 12]
    model.reset()
    second.reset()
    assert [step(), step(second), step(first)] == [11, 11, 13]


def test_outputs_are_of_the_inputs_library(counter):
    model = fusile.load(counter)
    (first,) = model(ones(2, 4), ones(4))
    (second,) = model(torch.ones(8, 6)[::4, :4], inputs=torch.ones(4))
    assert isinstance(first, np.ndarray) and isinstance(second, torch.Tensor)
    assert (first.tolist(), second.tolist()) == ([12] * 4, [14] * 4)


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_share_a_model(counter, threads):
    model = fusile.load(counter, threads=threads)

    def count(rows):
        state, x = model.new_state(), ones(rows, 4)
        return [model.run(state, x, ones(4))[0][0] for _ in range(50)][-1]

    sizes = [1, 7, 30_000, 100_000]
    with ThreadPoolExecutor(len(sizes)) as pool:
        assert list(pool.map(count, sizes)) == [10 + 50 * rows for rows in sizes]


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ([ones(1, 4)], {}, "2 inputs"),
        ([], {"state": ones(1, 4)}, "input 'inputs' is missing"),
        ([ones(1, 4)], {"state": ones(4)}, "input 'state' is given twice"),
        ([ones(1, 4)], {"input": ones(4)}, r"no input 'input'.*\['state', 'inputs'\]"),
        ([np.ones((1, 4)), ones(4)], {}, "float64"),
        ([ones(4), ones(4)], {}, "state"),
        ([ones(1, 5), ones(4)], {}, "state.*5"),
        ([ones(0, 4), ones(4)], {}, "rows"),
        ([ones(100_001, 4), ones(4)], {}, "100001"),
        ([ones(1, 4), "text"], {}, "str"),
    ],
)
def test_a_wrong_call_is_named_and_changes_nothing(counter, inputs, named, message):
    model = fusile.load(counter)
    with pytest.raises((Error, TypeError), match=message):
        model(*inputs, **named)
    assert model(ones(1, 4), ones(4))[0][0] == 11


def test_a_state_belongs_to_its_model(counter, loaded):
    model = fusile.load(counter)
    other = loaded(program_of(Function(torch.Tensor.add_, total=torch.ones(9)), [torch.ones(9)]))
    with pytest.raises(Error, match="state"):
        model.run(other.new_state(), ones(1, 4), ones(4))
    with pytest.raises(TypeError, match="state from new_state"):
        model.run(ones(1, 4), ones(4))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"threads": -1}, "thread"), ({"device": "tpu"}, "tpu"), ({"device": "cuda"}, "(?i)cuda|gpu")],
)
def test_wrong_settings_for_loading(counter, settings, message):
    with pytest.raises(Error, match=message):
        fusile.load(counter, **settings)


def test_loading_needs_no_compiler_and_imports_little(counter):
    script = """if True:
        import sys, fusile, numpy as np
        (y,) = fusile.load(sys.argv[1])(np.ones((3, 4), "f"), np.ones(4, "f"))
        heavy = ("torch", "sympy", "ml_dtypes", "fusile._definition", "fusile._export")
        print(y.tolist(), [name for name in heavy if name in sys.modules])
    """
    settings = {"PATH": "", "PYTHONPATH": ":".join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script, counter], env=settings)
    assert output.decode().strip() == "[13.0, 13.0, 13.0, 13.0] []"


def test_every_public_name_exists():
    assert all(hasattr(fusile, name) and name in dir(fusile) for name in fusile.__all__)
    assert not hasattr(fusile, "missing")


@pytest.mark.parametrize(
    ("source", "settings", "error", "message"),
    [
        (torch.nn.ReLU(), {}, TypeError, r"not a ReLU. Pass `torch.export.export"),
        (scaled, {"cpu": ["z80"]}, Error, f"no CPU instruction set 'z80'.*{HOST[0]}"),
        (scaled, {"cuda": 12}, Error, "no CUDA architecture 'sm_12'.*sm_90"),
        (scaled, {"cpu": []}, Error, "no code"),
        (lambda fd: fd.define_tensor([1]), {}, Error, "no outputs"),
    ],
)
def test_a_refused_export_leaves_the_old_file(tmp_path, source, settings, error, message):
    (path := tmp_path / "m.fusile").write_text("old")
    with pytest.raises(error, match=message):
        is_module = isinstance(source, torch.nn.Module)
        fusile.export(source if is_module else defined(source), path, **settings)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_source_is_not_replaced(tmp_path):
    (path := tmp_path / "m.onnx").write_text("old")
    with pytest.raises(Error, match="would replace"):
        fusile.export(path, str(path))
    assert path.read_text() == "old"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(Error, match="nowhere"):
        fusile.export(defined(scaled), tmp_path / "nowhere" / "m.fusile")


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"], indirect=True)
def test_a_definition_gives_what_it_executes(loaded, target):
    def record(fd):
        x = fd.define_tensor([-1, -1], contiguity=True, stride_order=[0, 1])
        factor, is_on = fd.define_scalar(DataType.Float), fd.define_scalar(DataType.Bool)
        fd.add_output(fd.ops.where(is_on, x * factor, x))
        fd.add_output(fd.ops.sum(x, dims=[1]) + fd.define_scalar(DataType.Int))

    fd = defined(record)
    model = loaded(fd, **({"cpu": HOST} if target == "cpu" else {"cpu": [], "cuda": "sm_90"}))
    assert [port.name for port in model.inputs][:3] == ["T0", "S1", "S2"]
    for shape, is_on in [((1, 1), True), ((5, 37), False)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        want = fd.execute([np.asfortranarray(x), 1.5, is_on, -3])
        for got, expected in zip(model(x, 1.5, is_on, -3), want, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


def test_an_output_that_is_an_updated_input_is_a_copy(loaded):
    def record(fd):
        x = fd.define_tensor([3], contiguity=True)
        fd.add_output(x + 1, alias_input=x)
        fd.add_output(x)
        fd.add_output(fd.ops.full([2], 5.0, DataType.Float))

    fd, x = defined(record), ones(3)
    updated, fives = loaded(fd)(x)
    assert (x.tolist(), updated.tolist(), fives.tolist()) == ([2] * 3, [2] * 3, [5] * 2)
    assert not np.shares_memory(x, updated)
    assert fd.execute([x])[0] is x


def test_a_definition_draws_afresh_in_each_call(loaded):
    def record(fd):
        fd.add_output(fd.ops.uniform(0.0, 1.0, fd.define_vector(1), dtype=DataType.Float))

    model = loaded(defined(record))
    first, second = model(500)[0], model(500)[0]
    assert 0.4 < first.mean() < 0.6 and abs(np.corrcoef(first, second)[0, 1]) < 0.25


def test_all_obstacles_in_a_definition_are_listed(tmp_path):
    def record(fd):
        x = fd.define_tensor([-1, -1], contiguity=[None, True])
        fd.add_output(fd.define_tensor([2], dtype=DataType.ComplexFloat))
        fd.add_output(fd.ops.argsort(x, 1))
        half = fd.ops.cast(fd.ops.size(x, 0) * 0.3, DataType.Int)
        fd.add_output(fd.ops.full([half], 1.0, DataType.Float))

    with pytest.raises(Error) as raised:
        fusile.export(defined(record), tmp_path / "m.fusile")
    for words in [
        "argsort(T0, 1) is a library",
        "T1 is complex",
        "is a size",
        "T0 is declared exp",
    ]:
        assert words in str(raised.value)
