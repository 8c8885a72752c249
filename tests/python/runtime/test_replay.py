"""Plans that are replayed from CUDA graphs, Fusile's own or the caller's."""

import contextlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import simulator
import torch
import torch._inductor
from conftest import has_gpu
from torch_checks import assert_same, compiled, counting, gradients

from fusile._core import Builder, DType, Op, Program
from fusile._torch.options import Options

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not has_gpu(), reason="needs a GPU"))
with_graphs = pytest.mark.parametrize("target", ["cuda-sim", GPU], indirect=True)
on_simulator = pytest.mark.parametrize("target", ["cuda-sim"], indirect=True)


def chain(x, factor):
    """No kernel can take two of these in turn, since their axes cross."""
    return (x.softmax(1) * factor).softmax(0).softmax(1)


def build_chain(b, x, factor):
    scaled = b.map(Op.Mul, [b.softmax(x, 1), b.expand(b.cast(factor, DType.F32), b.shape(x))])
    return b.softmax(b.softmax(scaled, 0), 1)


def make_chain(replays=True):
    b = Builder()
    b.output(build_chain(b, b.input(DType.F32, [None, 40]), b.real_input()))
    return Program(b, replays=replays)


def sample(target, rows=20):
    return torch.randn(rows, 40, device=target.device)


@contextlib.contextmanager
def capturing(target):
    """Gives a graph that holds the block's work, and can `replay` it."""
    if target == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph
    else:
        with simulator.Graph() as graph:
            yield graph


@with_graphs
def test_calls_differ_in_all_that_they_may_and_no_output_is_overwritten(target):
    program = make_chain()
    calls = [(sample(target, 20 + i % 3), 50.0 + i % 5) for i in range(12)]
    with counting() as gained:
        outputs = [program(arguments)[0] for arguments in calls]
    assert gained["replays"] == 12
    assert gained["launches"] == 12 * len(program.last_report().steps)
    assert_same(outputs, [chain(*arguments) for arguments in calls])


@on_simulator
def test_changing_calls_make_only_a_few_graphs(target):
    program, x = make_chain(), sample(target)
    simulator.library().fusile_sim_reset_counters()
    for factor in range(10):
        program([x, factor])
    counts = simulator.read_counters()
    assert counts["graph_instantiations"] == 4
    assert counts["graph_node_updates"] >= 6


@with_graphs
def test_a_products_tensor_maps_follow_its_operands(target):
    """On Hopper, a product's addresses and extents are encoded in its parameters."""
    b = Builder()
    product = b.matmul(b.input(DType.F16, [None, 64]), b.input(DType.F16, [64, 128]))
    b.output(b.softmax(b.cast(product, DType.F32), 0))
    program = Program(b, replays=True)
    shapes = [[(128 + i, 64), (64, 128)] for i in range(6)]
    calls = [
        [torch.randint(2, shape).to(target.device).half() for shape in pair] for pair in shapes
    ]
    with counting() as gained:
        outputs = [program(arguments)[0] for arguments in calls]
    assert gained["replays"] == 6
    assert_same(outputs, [(x.float() @ w.float()).softmax(0) for x, w in calls])


@with_graphs
def test_a_library_call_lies_between_two_graphs(target):
    b = Builder()
    x, factor = b.input(DType.F32, [None, 40]), b.real_input()
    [flipped] = b.call(0, [build_chain(b, x, factor)], [], [(DType.F32, b.shape(x), [])])
    b.output(build_chain(b, flipped, factor))
    program, x = Program(b, [torch.flipud], replays=True), sample(target)
    with counting() as gained:
        assert_same(program([x, 900.0]), [chain(chain(x, 900.0).flipud(), 900.0)])
    assert gained["replays"] == 2


@with_graphs
def test_threads_share_a_program_on_one_stream_or_on_their_own(target):
    program = make_chain()
    program([sample(target), 1.0])

    def work(thread):
        own = torch.cuda.stream(torch.cuda.Stream()) if target == "cuda" else simulator.own_stream()
        with own if thread % 2 else contextlib.nullcontext():
            calls = [(sample(target), 50.0 * thread + i) for i in range(6)]
            assert_same([program(call)[0] for call in calls], [chain(*call) for call in calls])

    with counting() as gained, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert gained["replays"] == 24


@with_graphs
@pytest.mark.parametrize("replays", [False, True])
def test_the_callers_capture_takes_the_kernels_themselves(target, replays):
    program, x = make_chain(replays), sample(target)
    program([x, 50.0])
    with counting() as gained, capturing(target) as graph:
        [result] = program([x, 50.0])
    assert gained["replays"] == 0
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same(result, chain(x, 50.0))


@with_graphs
def test_a_program_may_die_during_the_callers_capture(target):
    program, doomed, x = make_chain(), make_chain(), sample(target)
    program([x, 50.0])
    doomed([x, 50.0])
    with capturing(target) as graph:
        del doomed
        [result] = program([x, 50.0])
    graph.replay()
    assert_same(result, chain(x, 50.0))


@on_simulator
def test_a_graph_may_be_made_while_another_thread_captures(target):
    """On a GPU, PyTorch's own allocation would spoil the capture."""
    program, x = make_chain(), sample(target)
    program([x, 50.0])
    with ThreadPoolExecutor(1) as pool, capturing(target) as graph:
        [captured] = program([x, 50.0])
        [replayed] = pool.submit(program, [x, 70.0]).result()
    graph.replay()
    assert_same([captured, replayed], [chain(x, 50.0), chain(x, 70.0)])


@with_graphs
def test_the_setting_survives_pickling_and_yields_to_timing(target):
    program, arguments = pickle.loads(pickle.dumps(make_chain())), [sample(target), 1.0]
    with counting() as gained:
        program(arguments)
        steps = program.report(arguments, measure=True).steps
    assert gained["replays"] == 1
    assert len(steps) > 1
    assert all(step.seconds > 0 for step in steps)


def test_the_modes_that_replay_are_inductors():
    modes = torch._inductor.list_mode_options()
    assert {mode: Options.parse(None, mode).replays for mode in modes} == {
        mode: settings.get("triton.cudagraphs", False) for mode, settings in modes.items()
    }


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_only_the_mode_replays_and_only_on_a_gpu(target, mode):
    ours, x = compiled(chain, options=None, mode=mode), sample(target)
    with counting() as gained:
        assert_same(ours(x, 50), chain(x, 50))
    assert gained["replays"] == (mode == "reduce-overhead" and target != "cpu")


@with_graphs
def test_random_numbers_are_fresh_and_follow_the_seed(target):
    def noisy(x):
        return (x + torch.rand_like(x)).softmax(1).softmax(0)

    def draws(mode):
        ours = compiled(noisy, options=None, mode=mode)
        torch.manual_seed(0)
        return torch.stack([ours(x) for _ in range(6)])

    x = sample(target)
    with counting() as gained:
        replayed = draws("reduce-overhead")
    assert gained["replays"] == len(replayed.unique(dim=0)) == 6
    assert torch.equal(replayed, draws("default"))


@with_graphs
def test_two_forward_passes_may_precede_their_backward_passes(target):
    def twice(function):
        return gradients(lambda x, y: function(x, 50) - function(y, 50), *inputs)

    inputs = [sample(target).requires_grad_() for _ in range(2)]
    with counting() as gained:
        assert_same(twice(compiled(chain, options=None, mode="reduce-overhead")), twice(chain))
    assert gained["replays"] == 4


def test_the_option_replays_frozen_models_too(target):
    layers = [torch.nn.Linear(40, 40, device=target.device) for _ in range(2)]
    model, x = torch.nn.Sequential(*layers), torch.randn(20, 40, device=target.device)
    options = {"triton.cudagraphs": True, "freezing": True, "matmul": "fusile"}
    with torch.no_grad():
        ours = compiled(model, options=options)
        for _ in range(3):
            layers[0].weight.neg_()
            with counting() as gained:
                assert_same(ours(x), model(x))
    assert gained["replays"] == (target != "cpu")
