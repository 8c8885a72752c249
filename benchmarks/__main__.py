"""The command line of the benchmarks."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path

import torch

from benchmarks import (
    contractions,
    decoding,
    everyday,
    everyday_programs,
    exported,
    exported_decoding,
    fused_products,
    inference,
    jobs,
    launches,
    matmul,
    models,
    networks,
    onnx_files,
    overhead,
    perplexity,
    published,
    report,
    shapes,
    speed,
    startup,
)
from benchmarks.definitions import PROGRAMS
from benchmarks.devices import DEVICES, is_simulated
from benchmarks.workloads import WORKLOADS


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Times Fusile. The default command is speed."
    )
    commands = parser.add_subparsers(required=True)

    def command(
        name: str,
        run: Callable[..., Iterable[report.Row]],
        about: str,
        workloads: Iterable[str] = (),
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about)
        sub.set_defaults(run=run, chart=None, graphs=False, seconds=None, matmul="auto")
        sub.add_argument("--device", choices=DEVICES, default="cpu")
        sub.add_argument(
            "--threads", type=positive, help="confine every contender to so many cores"
        )
        sub.add_argument("--json", type=Path, help="write the results and the machine to this file")
        if run not in (startup.run, models.run_startup, perplexity.run):
            sub.add_argument("--repeats", type=positive, default=15, help="samples per contender")
        if names := list(workloads):
            sub.add_argument(
                "-w", "--workloads", nargs="+", choices=names, metavar="NAME", help=", ".join(names)
            )
            sub.add_argument("-n", type=positive, help="the row count, in place of the default")
        return sub

    main = command("speed", speed.run, "each workload against the peers", WORKLOADS)
    main.add_argument("--graphs", action="store_true", help="on a GPU, time replays of CUDA graphs")
    main.add_argument(
        "--matmul",
        choices=["auto", "fusile", "torch"],
        default="auto",
        help="whose matrix products Fusile uses under torch.compile",
    )
    allocation = command(
        "allocation", speed.run_allocation, "how much of the gain comes from allocation", WORKLOADS
    )
    threads = command("threads", speed.run_threads, "all threads against one", WORKLOADS)
    for sub in (main, allocation):
        sub.add_argument(
            "--peers",
            nargs="*",
            choices=[*speed.PEERS, "fixed", "tuned"],
            default=speed.PEERS,
            help="fixed is Fusile at static shapes, and tuned is Fusile with max-autotune",
        )
    for sub in (main, allocation, threads):
        sub.add_argument(
            "--scale",
            nargs="+",
            type=Fraction,
            default=[1],
            help="multiples of the row count to run at, such as 1/16 1 4",
        )
        sub.add_argument(
            "--api",
            choices=["compile", "definition"],
            default="compile",
            help="call Fusile through torch.compile or as a FusionDefinition",
        )
    command(
        "shapes", shapes.run, "dynamic extents against fixed ones", shapes.ROPES + shapes.OTHERS
    )
    ordinary = command("everyday", everyday.run, "ordinary small programs against PyTorch")
    ordinary.add_argument(
        "-p", "--programs", nargs="+", choices=list(everyday_programs.PROGRAMS), metavar="NAME"
    )
    ordinary.add_argument("--peers", nargs="+", choices=everyday.PEERS, default=everyday.PEERS)
    both = [name for name in WORKLOADS if name in PROGRAMS]
    command("startup", startup.run, "first calls, with empty and warm caches", both)
    command("overhead", overhead.run, "the cost of a call on a tiny tensor")
    command("launches", launches.run, "the host's time for each kernel, with and without graphs")
    for sub in (
        command("models", models.run, "whole models against eager and Inductor"),
        command("models-startup", models.run_startup, "their first calls, with empty caches"),
    ):
        sub.add_argument("-m", "--models", nargs="+", choices=list(networks.NETWORKS))
        sub.add_argument("--modes", nargs="+", choices=list(models.MODES), default=models.MODES)
        sub.add_argument("--size", choices=list(networks.SIZES), default="small")
    served = command("inference", inference.run, "frozen networks against other runtimes")
    served.add_argument("-m", "--networks", nargs="+", choices=list(published.NETWORKS))
    served.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    served.add_argument("--peers", nargs="*", choices=inference.PEERS, default=inference.PEERS)
    for sub in (main, served):
        sub.add_argument("--chart", type=Path, help="draw the ratios in this .svg or .png file")
    decoder = command("decoding", decoding.run, "a language model against llama.cpp")
    files = [
        command("exported", exported.run, "exported networks against torch.compile"),
        command("exported-startup", exported.run_startup, "their first result in a new process"),
        command(
            "exported-decoding", exported_decoding.run, "an exported decoder against llama.cpp"
        ),
    ]
    for sub in files:
        sub.add_argument("--files", type=Path, help="keep exported files here, and use them again")
        sub.add_argument("--cpu", nargs="+", help="the instruction sets to export for")
    for sub in files[:2]:
        sub.add_argument("-m", "--networks", nargs="+", choices=list(published.NETWORKS))
    for sub in (decoder, files[2]):
        sub.add_argument(
            "--weights", nargs="+", choices=list(decoding.KINDS), default=decoding.KINDS
        )
        sub.add_argument("--layers", type=positive, default=30)
    decoder.add_argument(
        "--unguarded", action="store_true", help="have Dynamo skip its guards on the modules"
    )
    opened = command("onnx", onnx_files.run, "ONNX files against ONNX Runtime")
    opened.add_argument("-m", "--networks", nargs="+", choices=list(published.NETWORKS))
    opened.add_argument(
        "--exporters", nargs="+", choices=onnx_files.EXPORTERS, default=onnx_files.EXPORTERS
    )
    opened.add_argument("--files", type=Path, help="keep the files here, and use them again")
    opened.add_argument("--opening", action="store_true", help="also time a session's first result")
    scorer = command("perplexity", perplexity.run, "a quantised language model against eager")
    scorer.add_argument(
        "--weights", nargs="+", choices=list(perplexity.KINDS), default=perplexity.KINDS
    )
    products = command("matmul", matmul.run, "matrix products against the libraries")
    products.add_argument(
        "--tilings", nargs="+", default=[""], help="values of FUSILE_HOPPER_TILING to try"
    )
    fused = command(
        "contractions",
        contractions.run,
        "fused products against the peers",
        fused_products.PROGRAMS,
    )
    for sub in (main, ordinary, products, fused):
        sub.add_argument(
            "--seconds",
            type=positive,
            help="stop after so long; until then, go on past a row that fails, crashes or hangs",
        )
    return parser


def confine(threads: int) -> None:
    """XLA sizes its pool by the cores that it may use, and new processes by the variable."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ["OMP_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)


def main(words: list[str]) -> int:
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = ["speed", *words]
    options = make_parser().parse_args(words)
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("--device cuda: PyTorch finds no GPU on this machine.")
    has_cpu_peers = options.run in (everyday.run, inference.run, decoding.run, perplexity.run)
    if options.device != "cpu" and (has_cpu_peers or "files" in options):
        raise SystemExit("These peers run only on the CPU. Leave out --device.")
    if options.threads:
        confine(options.threads)
    if options.chart:
        from benchmarks import chart  # now, so that a missing Matplotlib does not waste a run

    rows: list[report.Row] = []
    try:
        with torch.no_grad():
            for row in options.run(options):
                rows.append(row)
                if options.json:
                    report.write_json(options.json, rows, options.device)
    finally:
        if rows:
            print(report.table(rows))
        if is_simulated(options.device):
            print(report.SIMULATOR_NOTE)
    if options.chart:
        chart.draw(rows, options.chart)
    return jobs.exit_status(rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
