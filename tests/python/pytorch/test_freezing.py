"""options={"freezing": True}: what is computed once, and that changed weights are noticed."""

import copy
import gc
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_checks import assert_same, compiled, counting

import fusile

FREEZING = {"freezing": True, "fallback": False}
pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def frozen(model, **settings):
    return compiled(model, options=FREEZING, **settings)


def network():
    model = nn.Sequential(
        nn.Conv2d(3, 24, 3, padding=1),
        nn.BatchNorm2d(24),
        nn.ReLU(),
        nn.Conv2d(24, 24, 3, groups=24),
        nn.Conv2d(24, 20, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(20, 70),
    )
    model(torch.randn(4, 3, 9, 9))
    return model.eval()


def frozen_bytes():
    gc.collect()
    return fusile.stats()["frozen_bytes"]


def test_what_follows_from_weights_runs_once(target):
    model, x = network().to(target.device), torch.randn(2, 3, 11, 11, device=target.device)
    launches = []
    for ours in (compiled(model), frozen(model)):
        assert_same(ours(x), model(x))
        with counting() as spent:
            assert_same(ours(x), model(x))
        launches.append(spent["launches"])
    assert launches[1] == 5 < launches[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("miniature", ["", "1"], ids=["usual", "miniature"])
def test_packed_weights_serve_any_number_of_rows(dtype, miniature, monkeypatch):
    monkeypatch.setenv("FUSILE_TEST_MINIATURE", miniature)
    model = nn.Sequential(nn.Linear(37, 1100), nn.Tanh(), nn.Linear(1100, 75), nn.LayerNorm(75))
    ours = frozen(model.to(dtype), dynamic=True)
    for rows in (1, 2, 7, 48, 49, 250):
        x = torch.randn(rows, 37, dtype=dtype)
        assert_same(ours(x), model(x))


EPILOGUES = {
    "cheap": lambda y, other: (y + other).clamp(0, 60),
    "costly": lambda y, other: y + torch.erf(other) * 0,
    "narrowed": lambda y, other: (y > other, y.clamp(-9, 9).bfloat16()),
    "widened": lambda y, other: y.long(),
    "in place": lambda y, other: other.add_(y),
}


@pytest.mark.parametrize(
    ("depth", "columns", "epilogue", "dtype", "isa"),
    [
        (16, 96, "cheap", torch.float32, ""),
        (37, 48, "costly", torch.float32, ""),
        (27, 24, "narrowed", torch.float32, "avx2"),
        (27, 32, "widened", torch.float32, ""),
        (385, 208, "in place", torch.float32, ""),
        (1001, 80, "cheap", torch.float32, "portable"),
        (401, 56, "costly", torch.float64, ""),
    ],
    ids=str,
)
def test_a_tile_inside_its_kernel_is_exact(depth, columns, epilogue, dtype, isa, monkeypatch):
    monkeypatch.setenv("FUSILE_CPU_ISA", isa)
    weight = nn.Parameter(torch.randint(-3, 4, (columns, depth)).to(dtype), False)

    def layer(x, other):
        return EPILOGUES[epilogue](x @ weight.t(), other)

    def inputs(rows):
        return [torch.randint(-3, 4, (rows, n)).to(dtype) for n in (depth, columns)]

    source = str(fusile.explain(layer, *inputs(9), options=FREEZING))
    assert ("multiply_inline" in source) == (epilogue != "widened")
    ours = frozen(layer, dynamic=True)
    for rows in (*range(2, 14), 49, 2300):
        x, other = inputs(rows)
        torch.testing.assert_close(ours(x, other.clone()), layer(x, other), rtol=0, atol=0)


@pytest.mark.parametrize("padding", [0, 1, 2])
def test_winograds_method_is_as_accurate_as_eager(target, padding):
    model = nn.Conv2d(48, 52, 3, padding=padding).to(target.device)
    ours, exact = frozen(model, dynamic=True), copy.deepcopy(model).double()
    for shape in [(2, 48, 6, 7), (2, 48, 5, 4)]:
        x = torch.randn(shape, device=target.device)
        got, want = ours(x), exact(x.double())
        assert_same(got, model(x))
        assert (got - want).norm() <= 1.5 * (model(x) - want).norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("bias", [False, True])
def test_sibling_projections_are_one_kernel(target, dtype, bias):
    layers = [nn.Linear(64, n, bias, target.device, dtype) for n in (192, 64, 64)]

    def heads(x):
        q, k, v = (layer(x).unflatten(-1, (4, -1)) for layer in layers)
        return (q[..., :16] * k + v).softmax(-1)

    ours = frozen(heads, dynamic=True)
    for rows in (9, 1):
        x = torch.randn(rows, 64, dtype=dtype, device=target.device)
        assert_same(ours(x), heads(x))
        with counting() as spent:
            ours(x)
        assert spent["launches"] == 2
    layers[1].weight.neg_()
    assert_same(ours(x), heads(x))


def test_each_group_has_a_packed_matrix():
    model, x = nn.Conv1d(60, 210, 1, groups=3), torch.randn(2, 60, 50).mT.contiguous().mT
    assert_same(frozen(lambda x: model(x).amax(-1))(x), model(x).amax(-1))


def test_packed_bytes_are_multiplied_exactly():
    weight = nn.Parameter(torch.randint(-128, 128, (70, 133), dtype=torch.int8), False)
    ours = frozen(lambda x: torch._int_mm(x, weight.t()), dynamic=True)
    for rows in (3, 60):
        x = torch.randint(-128, 128, (rows, 133), dtype=torch.int8)
        assert ours(x).equal((x.long() @ weight.long().t()).int())


def load(model):
    model.load_state_dict(network().state_dict())


def step(model, **options):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.AdamW(model.parameters(), 0.1, **options).step()


def assign(model):
    model[0].weight.data = torch.randn_like(model[0].weight)


def edit_data_and_say_so(model):
    model[7].weight.data.neg_()
    torch.autograd.graph.increment_version(model[7].weight)


def recalibrate(model):
    model.train()(torch.randn(4, 3, 9, 9) * 5)
    model.eval()


CHANGES = {
    "statistics": recalibrate,
    "load_state_dict": load,
    "assigned_state": lambda model: model.load_state_dict(network().state_dict(), assign=True),
    "step": step,
    "fused_step": lambda model: step(model, fused=True),
    "in_place": lambda model: model[0].weight[3].mul_(-2),
    "buffer": lambda model: model[1].running_mean.add_(1),
    "compiled_update": lambda model: torch.compile(torch.neg_, backend="fusile")(model[0].weight),
    "assigned_data": assign,
    "announced": edit_data_and_say_so,
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_noticed(change):
    model, x = network(), torch.randn(2, 3, 11, 11)
    ours = frozen(model)
    before, held = ours(x), frozen_bytes()
    CHANGES[change](model)
    assert not model(x).allclose(before, atol=1e-3)
    assert_same(ours(x), model(x))
    assert frozen_bytes() == held


def test_only_what_a_change_reaches_is_made_again():
    model, x = network(), torch.randn(2, 3, 11, 11)
    ours = frozen(model)
    ours(x)
    step(network())
    model[1].weight.add_(1)
    with counting() as spent:
        assert_same(ours(x), model(x))
    assert spent["launches"] == 5 + 1


def test_like_layers_share_a_graph_and_keep_their_own_weights():
    layers, x = [nn.Linear(40, 40) for _ in range(3)], torch.randn(20, 40)
    ours = frozen(lambda layer, x: layer(x))
    for launches in (6, 3):
        with counting() as spent:
            for layer in layers:
                assert_same(ours(layer, x), layer(x))
        assert spent["launches"] == launches


def test_an_average_that_is_swapped_in_again_is_noticed():
    layer, x = nn.Linear(40, 40), torch.randn(20, 40)
    ours, own, average = frozen(layer), layer.weight.data, torch.randn(40, 40)
    for _ in range(2):
        average.lerp_(own, 0.5)
        for memory in (average, own):
            layer.weight.data = memory
            assert_same(ours(x), layer(x))


def test_a_new_weight_at_an_old_address_is_noticed():
    memory, x = torch.randn(40, 40).numpy(), torch.randn(20, 40)
    ours = frozen(F.linear)
    for _ in range(3):
        memory *= 2
        weight = nn.Parameter(torch.from_numpy(memory))
        assert_same(ours(x, weight), F.linear(x, weight))
        del weight


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_new_parameter_on_old_memory_is_noticed(mode):
    memory, x = torch.randn(40, 40), torch.randn(20, 40)
    graphs = [
        frozen(F.linear),
        torch.compile(lambda x, w: x @ w.T, backend="fusile", options=FREEZING),
    ]
    for turn in (0, 0, 1, 0, 1):
        weight = nn.Parameter(memory.data)  # Its version starts again from zero.
        with mode():
            assert_same(graphs[turn](x, weight), F.linear(x, weight))
        weight.mul_(-1.25)
        del weight


def test_graphs_share_what_they_make_and_it_dies_with_the_model():
    torch.compiler.reset()
    before, model = frozen_bytes(), nn.Linear(256, 256)
    ours = frozen(model)
    for rows in (20, 30, 300):
        ours(torch.randn(rows, 256))
    assert 1 <= (frozen_bytes() - before) / model.weight.nbytes < 1.01
    weight = weakref.ref(model.weight)
    del ours, model
    assert frozen_bytes() == before
    assert weight() is None


def test_results_and_updates_are_never_frozen(target):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(5, 6))
            self.register_buffer("total", torch.zeros(5, 6))

        def forward(self, index):
            self.total += self.weight
            doubled = self.weight * 2
            return doubled, doubled.sum(0), doubled.index_fill(0, index, 0), self.total + 1

    model = Counter().to(target.device)
    ours = frozen(copy.deepcopy(model))
    for row in range(3):
        index = torch.tensor([row], device=target.device)
        results = ours(index)
        assert_same(results, model(index))
        for result in results:
            result.zero_()


def test_library_calls_take_weights_and_what_is_made_of_them():
    weight, x = nn.Parameter(torch.randn(30, 40)), torch.randn(20, 40)

    def function(x):
        return x @ weight.t() + x @ weight.exp().t() + weight.sum(1)

    ours = compiled(function, options={"freezing": True, "matmul": "torch"})
    for _ in range(2):
        assert_same(ours(x), function(x))


def test_training_is_left_alone():
    model, x = nn.Linear(40, 40), torch.randn(20, 40)
    with torch.enable_grad():
        frozen(model)(x).sum().backward()
    assert_same(model.weight.grad, x.sum(0).expand(40, 40), strides=False)


def test_a_model_that_was_made_under_inference_mode():
    with torch.inference_mode():
        model, x = network(), torch.randn(2, 3, 11, 11)
        ours = frozen(model)
        for _ in range(2):
            assert_same(ours(x), model(x))
            model[1].running_mean.add_(1)


def test_threads_may_race_to_freeze():
    model, x = network(), torch.randn(2, 3, 11, 11)
    ours, results = frozen(model), []
    ours(x)
    load(model)
    call = torch.no_grad()(lambda: results.append(ours(x)))
    threads = [threading.Thread(target=call) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(results, [model(x)] * 4)
