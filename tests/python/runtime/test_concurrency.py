"""Threads, forks, signals and the end of the interpreter."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from processes import PATIENCE_SECONDS, check_scaling, finish, run, scaling, start

import fusile

LARGE = 1 << 22


def test_threads_define_compile_and_run_at_once(target, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(tmp_path))
    shared, together = scaling(11), threading.Barrier(6)
    sizes = [1, 1000, 0, 33, LARGE if target == "cpu" else 5000]

    def work(thread):
        together.wait()
        for factor, program in [(11, shared), (12, scaling(12))]:
            for size in sizes[thread:] + sizes[:thread]:
                x = torch.arange(size, dtype=torch.float32, device=target.device) + thread
                assert torch.equal(program([x])[0], x * factor)
        together.wait()

    before = fusile.stats()["compiles"]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert fusile.stats()["compiles"] - before == len(list(tmp_path.iterdir())), "each built once"


def test_python_runs_and_forks_while_another_thread_compiles(gated_compiler, tmp_path):
    script = f"""
        import threading
        thread = threading.Thread(target=check_scaling)
        thread.start()
        wait_until(Path({str(tmp_path / "pid")!r}).exists)
        child = os.fork()
        if child == 0:
            check_scaling()  # the very kernel that the thread it lost was building
            os._exit(0)
        print("forked", flush=True)
        thread.join()
        print(os.waitpid(child, 0)[1])
    """
    process = start(script, CXX=gated_compiler.path, FUSILE_CACHE_DIR=tmp_path)
    assert process.stdout.readline() == "forked\n"
    gated_compiler.let_through()
    assert finish(process) == "0"


def test_python_runs_while_a_kernel_does():
    program, x = scaling(), np.ones(LARGE, np.float32)
    program([x])
    woken = threading.Event()
    gate = threading.Lock()
    gate.acquire()
    other = threading.Thread(target=lambda: gate.acquire() and woken.set())
    other.start()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(10 * PATIENCE_SECONDS)  # so the other runs only if the GIL is let go
    try:
        gate.release()
        assert any(program([x]) and woken.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_data_loader_workers_run_and_compile_kernels():
    program, x = scaling(), torch.ones(LARGE)
    program([x])  # starts the threads that a forked child lacks

    def collate(factors):
        return scaling(factors[0])(program([x]))[0]

    loader = torch.utils.data.DataLoader(
        [3, 4],
        collate_fn=collate,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=PATIENCE_SECONDS,
    )
    assert [batch.unique().tolist() for batch in loader] == [[6], [8]]


def test_ctrl_c_stops_a_compile_and_the_program_still_works(gated_compiler, tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        program = scaling()
        try:
            check_scaling(program=program)
        except KeyboardInterrupt:
            print("interrupted", os.listdir(os.environ["TMPDIR"]), flush=True)
        check_scaling(program=program)
    """
    process = start(script, CXX=gated_compiler.path, FUSILE_CACHE_DIR=tmp_path, TMPDIR=temporary)
    compiler = gated_compiler.wait_for_build()
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted []\n"
    with pytest.raises(ProcessLookupError):
        os.kill(compiler, 0)
    gated_compiler.let_through()
    finish(process)


def test_ctrl_c_stops_planning():
    script = """
        import signal
        from benchmarks.scaling import chain, define
        program, arguments = define(chain, 100_000)
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        try:
            program(arguments)
        except KeyboardInterrupt:
            print(fusile.stats()["plans"])
    """
    assert run(script) == "0"


@pytest.mark.parametrize("work", ["program([x])", "scaling(time.time())([x])"])
def test_the_interpreter_can_end_while_a_daemon_thread_works(work, tmp_path):
    script = f"""
        import threading
        program, x = scaling(), np.ones({LARGE}, np.float32)
        program([x])

        def loop():
            while True:
                {work}

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        lingering = SlowToGo()
        threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.02)
    """
    run(script, FUSILE_CACHE_DIR=tmp_path, TMPDIR=tmp_path)


def test_small_work_starts_no_threads_and_large_work_as_many_as_allowed():
    script = f"""
        program = scaling()
        for size in [1000, {LARGE}]:
            check_scaling(size=size, program=program)
            print(len(os.listdir("/proc/self/task")))
    """
    assert run(script, OMP_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1).split() == ["1", "3"]


def test_pytorch_sets_the_thread_count():
    count = torch.get_num_threads()
    torch.set_num_threads(count + 1)
    try:
        assert f"{count + 1} threads" in fusile._core.describe_cpu()
        check_scaling(size=LARGE)
    finally:
        torch.set_num_threads(count)


def test_a_new_thread_takes_pytorchs_count():
    script = f"""
        import threading, torch
        torch.set_num_threads(1)

        def work():
            before = len(os.listdir("/proc/self/task"))
            check_scaling(size={LARGE}, program=program)
            print(len(os.listdir("/proc/self/task")) - before)

        check_scaling(size={LARGE}, program=(program := scaling()))
        threading.Thread(target=work).start()
    """
    assert run(script, OMP_NUM_THREADS=3) == "0"
