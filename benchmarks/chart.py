"""Draws a benchmark's ratios."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import Row

PEERS = {
    "eager": ("eager PyTorch", "#9ecae1"),
    "inductor": ("Inductor, static shapes", "#2b6cb0"),
    "xla": ("XLA", "#e08a2e"),
    "onnxruntime": ("ONNX Runtime", "#e08a2e"),
    "openvino": ("OpenVINO", "#5aa469"),
}


def name_of(row: Row) -> str:
    return row.get("network") or f"{row['workload']}, n = {row['n']}"


def draw(rows: Sequence[Row], path: Path) -> None:
    """A group of bars for each row. The file's suffix chooses the format."""
    rows = [row for row in rows if "fusile s" in row]
    peers = [peer for peer in PEERS if any(f"{peer} s" in row for row in rows)]
    figure = Figure(figsize=(8, 1.2 + 0.17 * len(rows) * (len(peers) + 1)), layout="constrained")
    axes = figure.subplots()
    for place, peer in enumerate(peers):
        key, (label, colour) = f"{peer} s", PEERS[peer]
        height = 0.8 / len(peers)
        ratios = {
            i - 0.4 + height * (place + 0.5): row[key] / row["fusile s"]
            for i, row in enumerate(rows)
            if key in row
        }
        # On a log scale a bar grows from 1, so that a loss points the other way.
        lengths = [ratio - 1 for ratio in ratios.values()]
        bars = axes.barh(list(ratios), lengths, height, left=1, label=label, color=colour)
        axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios.values()], padding=2, size=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.use_sticky_edges = False
    axes.margins(x=0.08, y=0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), list(map(name_of, rows)))
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over Fusile's (above 1x, Fusile is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=max(1, len(peers)), frameon=False)
    figure.savefig(path)
