"""The ops of a call as a Graphviz graph, with a box around each step."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import fx

from fusile._core import Error
from fusile._torch import nodes
from fusile._torch.explain.steps import Step, short_name

_STYLE = """\
  graph [fontname=Helvetica, fontsize=11, labeljust=l, rankdir=LR, nodesep=0.2, ranksep=0.3]
  node [fontname=Helvetica, fontsize=10, shape=box, style="rounded,filled", fillcolor=white]
  edge [arrowsize=0.6, color="#555555"]"""
_KERNEL_COLOUR = "#dbe9f6"
_FALLBACK_COLOUR = "#fde6cc"


def dot(steps: Sequence[Step]) -> str:
    drawing = _Drawing()
    for number, step in enumerate(steps, 1):
        drawing.add(number, step)
    return "\n".join(["digraph {", _STYLE, *drawing.lines, "}", ""])


def render(text: str, path: str | os.PathLike[str]) -> None:
    path = Path(path)
    try:
        command = ["dot", f"-T{path.suffix.removeprefix('.')}"]
        done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    except FileNotFoundError:
        raise Error("drawing needs the program `dot`. Install Graphviz.") from None
    if done.returncode:
        raise Error(f"Graphviz cannot draw {path}: {done.stderr.decode().strip()}")
    path.write_bytes(done.stdout)


class _Drawing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        # An op that several kernels compute is drawn in each, and its users link to the latest
        # copy.
        self._latest: dict[fx.Node, str] = {}

    def add(self, number: int, step: Step) -> None:
        colour = _KERNEL_COLOUR if step.source else _FALLBACK_COLOUR
        title = _quoted(f"{number}: {step.schedule}")
        self.lines.append(f"  subgraph cluster_{number} {{")
        self.lines.append(f'    label={title}; style="rounded,filled"; color="{colour}"')
        drawn = [self._draw(node, short_name(node), "    ") for node in step.nodes]
        self.lines.append("  }")
        for node, name in zip(step.nodes, drawn, strict=True):
            for source in dict.fromkeys(self._sources(node, step)):
                self.lines.append(f"  {source} -> {name}")

    def _sources(self, node: fx.Node, step: Step) -> Iterator[str]:
        """Looks through the ops that no step runs, which are mostly views."""
        pending, seen = node.all_input_nodes, set()
        while pending:
            operand = pending.pop(0)
            if operand in seen or not nodes.results(operand):
                continue
            seen.add(operand)
            if operand in self._latest:
                yield self._latest[operand]
            elif operand.op == "call_function":
                pending += operand.all_input_nodes
            else:
                name = step.input_names.get(operand, operand.name)
                yield self._draw(operand, name, "  ", ", shape=plain, style=solid")

    def _draw(self, node: fx.Node, title: str, indent: str, style: str = "") -> str:
        name = self._latest[node] = f"n{len(self.lines)}"
        label = _quoted(title, *map(_type, nodes.results(node)[:1]))
        self.lines.append(f"{indent}{name} [label={label}{style}]")
        return name


def _type(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def _quoted(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": " "})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
