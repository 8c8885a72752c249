"""PyTorch's private names stay in one module, and those that only serve speed may go missing."""

import importlib.metadata
import re
from pathlib import Path

from processes import run

import fusile

SOURCE = Path(__file__).parents[3] / "python"
# ATen's ops are not meant, although some of their names start with an underscore.
PRIVATE = re.compile(
    r'\btorch(?!\.ops\.)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[A-Za-z]|attr\("_(?!_|ARRAY)'
)


def test_private_names_are_in_one_module():
    files = [path for path in SOURCE.rglob("*") if path.suffix in (".py", ".cpp", ".h")]
    assert [path.name for path in files if PRIVATE.search(path.read_text())] == ["internals.py"]


def test_fusile_works_without_the_optional_ones():
    script = """
        import pkgutil, torch
        from torch_checks import assert_same, compiled, gradients

        def refuse(name, resolve=pkgutil.resolve_name):
            return resolve("torch:missing" if ":" in name else name)

        pkgutil.resolve_name = refuse

        def function(x):
            return (x * 0.5)[1:].t().sort().values.cos()

        ours = compiled(function, fallback=True, dynamic=True)
        for rows in (5, 900):
            x = torch.randn(rows, 400, requires_grad=True)
            assert_same(gradients(ours, x), gradients(function, x))

        total = torch.zeros(3)
        with torch.profiler.profile() as profile:
            compiled(lambda x: x.add_(1))(total)
        assert (total.tolist(), total._version > 0) == ([1, 1, 1], True)
        assert any(event.name.startswith("fusile::") for event in profile.events())
        assert len(fusile.explain(function, x).fallbacks) == 1
    """
    run(script)


def test_the_version_is_the_packages():
    assert fusile.__version__ == importlib.metadata.version("fusile")
