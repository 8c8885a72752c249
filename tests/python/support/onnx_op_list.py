"""Run this to write the page that lists the supported ONNX ops, from the table itself."""

from pathlib import Path

from fusile._onnx import ops

PAGE = Path(__file__).parents[3] / "docs" / "onnx-ops.md"
_GROUPS = {
    "elementwise": "Arithmetic, logic, activations and casts",
    "shapes": "Shapes and constants",
    "indexing": "Indexing",
    "reductions": "Reductions, scans and orderings",
    "products": "Products",
    "norms": "Normalisations",
    "windows": "Convolution and pooling",
    "resampling": "Resampling",
    "quantised": "Quantised",
    "recurrent": "Recurrent",
    "signals": "Signals",
}


def supported():
    return {name for domain, name in ops.TABLE if not domain} | ops.BY_DEFINITION | {"If"}


def page():
    rows = {title: [] for title in _GROUPS.values()}
    for (domain, name), entry in ops.TABLE.items():
        rows.setdefault(domain or _GROUPS[entry.group], []).append(name)
    rows |= {"By ONNX's own definitions": ops.BY_DEFINITION, "Control flow": ["If"]}
    table = "".join(f"| {title} | {', '.join(sorted(names))} |\n" for title, names in rows.items())
    return (
        "# ONNX ops\n\n"
        f"Fusile supports {len(supported())} of the standard ops, in opset 11 and later, with the "
        "[limits](onnx.md#limits) of\nsome. "
        "`python tests/python/support/onnx_op_list.py` writes this page."
        f"\n\n| Kind | Ops |\n|---|---|\n{table}"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
