"""What `fusile.export` makes of PyTorch's exported programs."""

import copy
import io
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from exporting import HOST, Function, assert_like_eager, loaded, program_of  # noqa: F401
from torch import nn
from torch.export import Dim
from torchao import quantization

import fusile
from fusile import Error

# ruff: noqa: F811

ROWS = {0: Dim("rows", min=1, max=300)}


def saved_and_read(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


FORMS = {
    "as traced": lambda program: program,
    "saved": saved_and_read,
    "functional": lambda program: program.run_decompositions(),
}


class Remembering(nn.Module):
    """Attends over all that it has been given so far."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(16, 16)
        self.register_buffer("seen", torch.zeros(1, 1, 20, 16), persistent=False)
        self.register_buffer("scale", torch.tensor(0.5))

    @torch.no_grad()
    def forward(self, x, start):
        end = start + x.shape[0]
        self.seen[:, :, start:end] = self.project(x) * self.scale
        seen = self.seen[:, :, :end]
        is_past = torch.arange(end) <= torch.arange(start, end)[:, None]
        return F.scaled_dot_product_attention(x[None, None], seen, seen, is_past)


@pytest.mark.parametrize("form", FORMS)
def test_a_cache_is_state_that_fills_up_to_its_end(loaded, form):
    model = Remembering()
    dims = ({0: Dim("rows", min=1, max=20)}, Dim.DYNAMIC)
    ours = loaded(FORMS[form](program_of(model, (torch.randn(3, 16), 4), dims)))
    for start, length in [(0, 1), (1, 5), (6, 1), (7, 13)]:
        assert_like_eager(ours, model, torch.randn(length, 16), start)
    with pytest.raises(Error, match=r"(rows|x.shape\[0\]) is 6"):
        ours(torch.randn(6, 16), 15)


def test_the_program_is_left_as_it_was(loaded):
    model = Function(lambda total, x: total.add_(x.sum(0)) * 2, total=torch.zeros(4))
    program = program_of(model, [torch.randn(2, 4)], [ROWS])
    (x,) = (n.meta["val"] for n in program.graph.nodes if n.name == "inputs_0")

    def description():
        env = x.fake_mode.shape_env
        return str(program), list(env.guards), dict(env.var_to_range)

    before = description()
    assert loaded(program)(torch.ones(3, 4))[0].tolist() == [6] * 4
    assert description() == before and not model.total.any()


def test_a_size_of_one_gives_eagers_results(loaded):
    def function(x):
        return x[:2] * 2, x[-2:].sum(0), x[1:].sum(0), x.T.contiguous().view(-1), x * x[0]

    ours = loaded(program_of(function, [torch.randn(5, 4)], [{0: Dim.AUTO}]))
    assert ours.sizes == {"inputs_0.shape[0]": range(1, 2**31)}
    for rows in (1, 3, 7):
        assert_like_eager(ours, function, torch.randn(rows, 4))


def test_declared_ranges_are_kept_and_named(loaded):
    rows, columns = Dim("rows", min=2, max=9), Dim("columns", max=40)
    inputs = torch.randn(3, 5), torch.randn(3)
    ours = loaded(program_of(lambda x, y: x.sum(1) + y, inputs, [{0: rows, 1: columns}, {0: rows}]))
    assert ours.sizes == {"rows": range(2, 10), "columns": range(1, 41)}
    for x, y, named in [((10, 5), 10, "rows"), ((3, 41), 3, "columns"), ((3, 5), 4, "rows")]:
        with pytest.raises(Error, match=named):
            ours(torch.randn(x), torch.randn(y))


@pytest.mark.parametrize("form", ["as traced", "saved"])
def test_derived_extents_must_have_their_form(loaded, form):
    def function(x, y, z):
        return x[1::2] * y, z.view(-1, 3).sum(1)

    n, m = Dim("n", max=50), Dim("m", max=50)
    inputs = torch.randn(9), torch.randn(4), torch.randn(6)
    ours = loaded(FORMS[form](program_of(function, inputs, [{0: 2 * n + 1}, {0: n}, {0: 3 * m}])))
    for size in (1, 20):
        assert_like_eager(ours, function, *map(torch.randn, (2 * size + 1, size, 3 * size)))
    with pytest.raises(Error, match="is 11, but"):
        ours(*map(torch.randn, (11, 4, 6)))
    with pytest.raises(Error, match="is 7, but"):
        ours(*map(torch.randn, (9, 4, 7)))


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_on_sizes_is_checked_in_each_call(loaded, strict):
    class Branching(nn.Module):
        def forward(self, x, *, more):
            is_odd = (x.shape[0] + more["y"].shape[0]) % 2 == 1
            return x + more["y"].sum() if is_odd else -x

    dims = {"x": {0: Dim.AUTO}, "more": {"y": {0: Dim.AUTO}}}
    named = {"more": {"y": torch.ones(4)}}
    program = torch.export.export(
        Branching(), (torch.ones(3),), named, dynamic_shapes=dims, strict=strict
    )
    ours = loaded(saved_and_read(program))
    assert ours(torch.ones(1), more_y=torch.ones(2))[0].tolist() == [3]
    with pytest.raises(
        Error, match=r"exported for .* more_y.shape\[0\] is 4 and x.shape\[0\] is 2"
    ):
        ours(torch.ones(2), torch.ones(4))


@pytest.mark.parametrize(
    ("function", "dim", "rows", "message"),
    [
        (
            lambda x: x - x.mean(0) if x.shape[0] > 1 else x,
            Dim("n", min=2, max=9),
            1,
            "from 2 to 9",
        ),
        (lambda x: x[1:] + 1 if x.shape[0] == 2 else x[1:] * 2, Dim.DYNAMIC, 2, "is 2"),
        (lambda x: x.squeeze(0).sum(0), Dim("n", min=1), 1, "squeeze"),
        (lambda x: x[1:].squeeze().sum(0), Dim.DYNAMIC, 2, "squeeze"),
        (lambda x: x.clone().copy_(x).select_scatter(x[0], 0, -2), Dim.DYNAMIC, 1, "index -2"),
        (lambda x: x[-2], Dim.DYNAMIC, 1, "index -2 is out of range"),
        (lambda x: F.pad(x.t()[None], (2, 2), mode="circular"), Dim("n", min=1), 1, "is 1"),
        (
            lambda x: F.interpolate(x[None, None], (x.shape[0], 8), None, "bicubic", True),
            Dim("n", min=1),
            1,
            "> 1, but",
        ),
    ],
)
def test_a_size_that_the_trace_is_wrong_for_is_refused(loaded, function, dim, rows, message):
    ours = loaded(saved_and_read(program_of(function, [torch.randn(4, 3)], [{0: dim}])))
    assert_like_eager(ours, function, torch.randn(5, 3))
    with pytest.raises(Error, match=message):
        ours(torch.randn(rows, 3))


def test_a_guard_is_never_checked_on_an_input_of_a_like_name(loaded):
    class Model(nn.Module):
        def forward(self, x, x_0):
            return x[0].sum(0) * (2 if x[0].shape[0] % 2 == 0 else 3) + x_0.sum(0)

    rows = {0: Dim.DYNAMIC}
    program = program_of(Model(), ([torch.ones(6, 4)], torch.ones(8, 4)), ([rows], rows))
    with pytest.raises(Error, match="a file cannot check"):
        loaded(program)


def test_one_example_for_two_inputs_is_refused(tmp_path):
    x = torch.ones(3)
    with pytest.raises(Error, match="inputs_0 and inputs_1 were traced with the same tensor"):
        fusile.export(program_of(torch.sub, [x, x]), tmp_path / "m.fusile")


def test_outputs_whose_names_collide_are_numbered(loaded):
    negated = torch.tensor([1j, 2j]).conj().imag
    model = Function(lambda w, x: {"a.b": x * w, "a": {"b": -x}}, w=negated)
    ours = loaded(program_of(model, [torch.ones(2)]))
    assert [port.name for port in ours.outputs] == ["output_0", "output_1"]
    assert [y.tolist() for y in ours(torch.ones(2))] == [[-1, -2], [-1, -1]]


def test_python_numbers_are_computed_in_the_file(loaded):
    def function(x, scale):
        rows = x.shape[0]
        larger = F.interpolate(x.T[None], scale_factor=1.5)
        halves = x.new_ones(math.ceil(rows / 2) + 1)
        return x / rows**0.5 + rows // 3, larger, halves, x * scale.item(), 2 * rows, rows > 2, 7

    inputs = torch.randn(6, 4), torch.tensor(0.5)
    ours = loaded(program_of(function, inputs, [{0: Dim.AUTO}, None]))
    for rows in (1, 5):
        assert_like_eager(ours, function, torch.randn(rows, 4), torch.tensor(rows / 3))


def test_assertions_on_data_are_checked(loaded):
    def function(x, count):
        torch._assert_async((x >= 0).all(), "a value is negative")
        torch._check(count.item() < 5)
        return x[:0], x.sqrt()

    ours = loaded(program_of(function, [torch.ones(3), torch.tensor(1)]))
    assert ours(torch.full([3], 4.0), torch.tensor(4))[1].tolist() == [2] * 3
    with pytest.raises(Error, match="a value is negative"):
        ours(-torch.ones(3), torch.tensor(4))
    with pytest.raises(Error, match="assertion failed"):
        ours(torch.ones(3), torch.tensor(5))


def test_names_and_order_follow_the_programs_structure(loaded):
    class Structured(nn.Module):
        def forward(self, pair, doubles, unused):
            return {"sum": (pair[0] + pair[1]) * (2 if doubles else 1), "no": None, "same": pair}

    x, y = torch.ones(2), torch.zeros(2)
    ours = loaded(program_of(Structured(), [(x, y), True, torch.ones(1)]))
    assert [port.name for port in ours.inputs] == ["pair_0", "pair_1", "unused"]
    assert [port.name for port in ours.outputs] == ["sum", "same.0", "same.1"]
    results = ours(x, y, torch.ones(1))
    assert [r.tolist() for r in results] == [[2, 2], [1, 1], [0, 0]]
    assert results[1].data_ptr() != x.data_ptr()


@pytest.mark.parametrize("form", ["as traced", "functional"])
def test_an_input_is_updated_in_place(loaded, form):
    ours = loaded(FORMS[form](program_of(lambda x: x.mul_(2) + 1, [torch.ones(2, 4)], [ROWS])))
    x = np.ones((3, 4), np.float32)
    assert (ours(x)[0] == 3).all() and (x == 2).all()


def test_a_sum_of_products_of_bytes_may_outgrow_32_bits(loaded):
    def function(a, b):
        return (a[:, None].long() * b.long()).sum(-1)

    def largest(depth):
        return [torch.full((8, depth), 255, dtype=torch.uint8) for _ in range(2)]

    depth = {1: Dim("depth", min=16, max=100_000)}
    ours = loaded(program_of(function, largest(1000), [depth, depth]), cpu=["portable"])
    assert (ours(*largest(40_000))[0] == 255 * 255 * 40_000).all()


def test_a_rounded_quotient_is_not_multiplied_as_an_exact_one(loaded):
    def halved(x):
        return math.floor(x.shape[0] / 100 * 50)  # 28 for 58 rows

    def scaled(x):
        return x * halved(x)

    assert_like_eager(loaded(program_of(scaled, [torch.ones(60)], [ROWS])), scaled, torch.ones(58))
    some = {0: Dim.DYNAMIC}
    with pytest.raises(Error, match="integers cannot compute"):
        loaded(program_of(lambda x: x[: halved(x)].sum(), [torch.ones(60)], [some]))


def test_random_ops_draw_afresh(loaded):
    ours = loaded(program_of(lambda x: (torch.rand_like(x), torch.rand_like(x)), [torch.ones(999)]))
    draws = torch.stack([*ours(torch.ones(999)), *ours(torch.ones(999))])
    assert (draws.mean(1) - 0.5).abs().max() < 0.1
    assert (draws.corrcoef() - torch.eye(4)).abs().max() < 0.2


def test_complex_buffers_and_autocast(loaded):
    def function(turns, weight, x):
        turned = torch.view_as_real(torch.view_as_complex(x.view(-1, 4, 2)) * turns).flatten(1)
        with torch.autocast("cpu", torch.bfloat16):
            return turned, x @ weight

    model = Function(function, turns=torch.randn(4, dtype=torch.cfloat), weight=torch.randn(8, 8))
    ours = loaded(program_of(model, [torch.randn(3, 8)]))
    assert_like_eager(ours, model, torch.randn(3, 8), tolerance=0.02)


def test_images_may_come_in_any_layout(loaded):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    images = torch.randn(2, 3, 8, 8).to(memory_format=torch.channels_last)
    ours = loaded(program_of(model, [images]))
    for x in (images, images.contiguous()):
        assert_like_eager(ours, model, x)
    assert ours(images)[0].is_contiguous()


def test_pytorchs_own_layers(loaded):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
            self.recurrent = nn.LSTM(16, 16, batch_first=True)

        def forward(self, x):
            return self.recurrent(self.encoder(x))[0]

    model = Layers().eval()
    ours = loaded(program_of(model, [torch.randn(2, 3, 16)], ({0: Dim.AUTO},)))
    for batch in (1, 4):
        assert_like_eager(ours, model, torch.randn(batch, 3, 16))


def test_size_arithmetic_must_not_overflow(tmp_path):
    program = program_of(lambda x, n: x + n**3 % 7, [torch.ones(2), 5], [None, Dim.DYNAMIC])
    with pytest.raises(Error, match="may not fit 64 bits"):
        fusile.export(program, tmp_path / "m.fusile")


def test_flex_attention(loaded):
    from torch.nn.attention.flex_attention import flex_attention

    def function(x):
        return flex_attention(x, x, x, lambda score, b, h, q, k: score + (k - q))

    x = torch.randn(1, 2, 8, 16)
    assert_like_eager(loaded(program_of(function, [x])), function, x)


def test_tied_weights_are_stored_once(tmp_path):
    model = Function(lambda a, b, x: a[x] + b[x + 1], a=torch.randn(1000, 256), b=None)
    model.function, model.b = (lambda a, x: a[x] + model.b[x + 1]), model.a
    fusile.export(program_of(model, [torch.tensor([3])]), path := tmp_path / "m.fusile", cpu=HOST)
    assert_like_eager(fusile.load(path), model, torch.tensor([7]))
    assert path.stat().st_size < 1.5 * model.a.nbytes


GROUPS = quantization.PerGroup(32)
# With the bytes of the file for each weight, code included.
QUANTISED = {
    "int8": (quantization.Int8WeightOnlyConfig(), 1.5),
    "int4": (quantization.IntxWeightOnlyConfig(torch.int4, GROUPS), 1),
    "dynamic_int4": (quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS), 1),
}


@pytest.mark.parametrize(
    ("kind", "form"), [("int4", "saved"), *((k, "as traced") for k in QUANTISED)]
)
def test_quantised_weights_stay_narrow(tmp_path, kind, form):
    model, (config, most_bytes) = nn.Sequential(nn.Linear(1024, 2048)), QUANTISED[kind]
    quantization.quantize_(model, config)
    program = FORMS[form](program_of(model, [torch.randn(2, 1024)], (ROWS,)))
    fusile.export(program, path := tmp_path / "m.fusile", cpu=HOST)
    for rows in (1, 70):
        assert_like_eager(fusile.load(path), model, torch.randn(rows, 1024), tolerance=1e-3)
    assert path.stat().st_size < most_bytes * 1024 * 2048


@pytest.mark.parametrize("target", ["cuda-sim"], indirect=True)
def test_cuda_code_runs_on_the_simulator(loaded, target):
    model = Remembering()
    program = program_of(
        copy.deepcopy(model),
        (torch.randn(3, 16), 4),
        ({0: Dim("rows", min=1, max=20)}, Dim.DYNAMIC),
    )
    ours = loaded(program, cpu=[], cuda=[80])
    assert ours.target == "sm_80"
    for start, length in [(0, 1), (1, 9)]:
        assert_like_eager(ours, model, torch.randn(length, 16), start)


@torch.library.custom_op("fusile_tests::exported", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor:
    return x + 1


custom.register_fake(torch.empty_like)


def test_all_ops_that_need_pytorch_are_listed_with_their_lines(tmp_path):
    class Needy(nn.Module):
        def forward(self, x, count):
            ordered = x.sort(0).values.cos()
            for _ in range(2):
                ordered = custom(ordered)
            with torch.no_grad():
                power = torch.linalg.matrix_exp(x.T @ x)
            chosen = x.nonzero().float().exp()
            filled = x.new_ones(count.item()).sin()
            return ordered, power, chosen, filled

    program = program_of(Needy(), [torch.randn(5, 4), torch.tensor(3)], [ROWS, None])
    with pytest.raises(Error) as raised:
        fusile.export(program, tmp_path / "m.fusile")
    lines = str(raised.value).splitlines()[1:-1]
    ops = ["sort", "exported", "linalg_matrix_exp", "nonzero", "new_ones"]
    assert [line.split(",")[0].split(".")[-1] for line in lines[::2]] == ops
    for line, code in zip(
        lines[1::2], ["sort", "custom", "matrix_exp", "nonzero", "item"], strict=True
    ):
        assert "test_export_programs.py:" in line and code in line
    assert not list(tmp_path.iterdir())


def sharing_memory():
    whole = torch.zeros(4)
    return Function(lambda a, b, x: a.add_(x) + b.sum(), a=whole, b=whole[1:])


@pytest.mark.parametrize(
    ("make", "x", "message"),
    [
        (lambda: torch.abs, torch.ones(4, dtype=torch.cfloat), "input inputs_0 is .*complex64"),
        (lambda: lambda x: torch.complex(x, x), torch.ones(4), "output is complex"),
        (sharing_memory, torch.ones(4), "updates a, which shares memory with b"),
        (lambda: nn.Linear(4, 4, device="meta"), torch.ones(4, device="meta"), "meta"),
        (lambda: lambda x: None, torch.ones(4), "returns no array"),
        (
            lambda: lambda x: torch.cond(x.sum() > 0, torch.neg, torch.exp, [x]),
            torch.ones(4),
            "cond",
        ),
    ],
)
def test_other_refusals_name_their_cause(tmp_path, make, x, message):
    program = program_of(make(), [x])
    with pytest.raises(Error, match=message):
        fusile.export(program, tmp_path / "m.fusile")
