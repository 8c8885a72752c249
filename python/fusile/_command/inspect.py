"""`fusile inspect`."""

from argparse import ArgumentParser, Namespace
from collections import Counter

from fusile import _core
from fusile._command.text import in_bytes, print_table, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a .fusile file; none of its code is run")
    parser.add_argument("--kernels", action="store_true", help="also list each target's kernels")


def run(options: Namespace) -> None:
    """List a file's inputs, outputs, size ranges and targets."""
    file = _core.inspect_file(options.file)
    print(f"{printable(options.file)}: format {file.version}, {in_bytes(file.bytes)}\n")
    roles = {"input": file.inputs, "output": file.outputs, "state": file.state}
    print_table((role, port.name, _type(port)) for role, ports in roles.items() for port in ports)

    sizes = {e.name: e for port in file.inputs for e in port.extents if e.name}
    if sizes:
        print()
        print_table([("size", "least", "most"), *((n, e.least, e.most) for n, e in sizes.items())])

    print()
    rows: list[tuple[object, ...]] = [
        ("target", "plans", "kernels", "code", "weights", "runs here")
    ]
    for name, plans, kernels, code_bytes, weight_bytes, runs_here in file.targets:
        held = in_bytes(code_bytes), in_bytes(weight_bytes)
        rows.append((name, plans, len(kernels), *held, "yes" if runs_here else "no"))
    print_table(rows)
    for name, _, kernels, *_ in file.targets if options.kernels else []:
        print()
        print_table([(f"kernel for {name}", "variants"), *Counter(kernels).items()])


def _type(port: _core.Port) -> str:
    if port.kind != "tensor":
        return port.kind
    shape = ", ".join(extent.name or str(extent.least) for extent in port.extents)
    is_row_major = list(port.order) == sorted(port.order)
    return f"{port.dtype}[{shape}]" + ("" if is_row_major else f", axes in order {port.order}")
