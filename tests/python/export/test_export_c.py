"""The runtime libraries in the wheel, as a C program finds and links them."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fusile
from fusile._core import Builder, DType, Exporter, Extent, Op, Port, default_cpu_targets

PREFIX = Path(fusile.__file__).parent
EXAMPLE = Path(__file__).parents[3] / "examples" / "c"
TABLE = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32)
SYSTEM_LIBRARIES = r"ld-linux.*|lib(c|m|stdc\+\+|gcc_s|gomp)\.so\.\d+"

pytestmark = [
    pytest.mark.skipif(not (PREFIX / "lib").exists(), reason="needs an installed wheel"),
    pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="links a sanitizer"),
]


def run(*command, **settings):
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """A file with the ports of the example's model."""
    b = Builder()
    ids, _ = (b.input(DType.I64, [None, None]) for _ in range(2))
    rows = b.index_select(b.weight(DType.F32, TABLE.shape, [32, 1]), 0, ids)
    b.output(b.map(Op.Tan, [b.reduce(Op.Max, rows, [1])]))
    extents = [Extent("batch", 1, 1, 1), Extent("length", 1, 8, 2)]
    ports = [Port(name, "input", extents, [0, 1]) for name in ("ids", "mask")]
    path = tmp_path_factory.mktemp("c") / "embedder.fusile"
    exporter, target = Exporter(path), default_cpu_targets()[0]
    exporter.add_target(target, b, ports, [None] * 2, [TABLE], ["embedding"], lambda *_: None)
    exporter.finish()
    return path


def check_embedding(*command, **settings):
    done = run(*command, "3", "41", "7", **settings)
    expected = np.tan(TABLE[[3, 41, 7]].max(0))
    np.testing.assert_allclose(np.array(done.stdout.split(), float), expected, 1e-5, 1e-5)
    return done


def test_a_c_project_links_the_static_library_and_runs_in_a_bare_root(embedder, tmp_path):
    run("cmake", "-S", EXAMPLE, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={PREFIX}")
    run("cmake", "--build", tmp_path)
    check_embedding(tmp_path / "embed", embedder)

    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    if subprocess.run(["unshare", *as_root, "--root", "/", "true"]).returncode != 0:
        pytest.skip("this user may not change the root")
    done = check_embedding(EXAMPLE / "run_in_bare_root", tmp_path / "embed", embedder)
    others = {Path(line).name for line in done.stderr.split()} - {"program", "model.fusile"}
    assert others
    assert all(re.fullmatch(SYSTEM_LIBRARIES, name) for name in others)


def test_pkg_config_gives_the_shared_library(embedder, tmp_path):
    search = {"PKG_CONFIG_PATH": str(PREFIX / "lib" / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "fusile-runtime", **search).stdout.split()
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    run("cc", *strict, EXAMPLE / "embed.c", "-o", tmp_path / "embed", *flags)
    check_embedding(tmp_path / "embed", embedder, LD_LIBRARY_PATH=str(PREFIX / "lib"))


def test_the_shared_library_is_small_and_exports_the_header_alone():
    library = PREFIX / "lib" / "libfusile_runtime.so.1"
    assert library.stat().st_size <= 2_000_000
    exported = re.findall(r" [TWDBVu] (\w+)", run("nm", "-D", "--defined-only", library).stdout)
    header = (PREFIX / "include" / "fusile" / "runtime.h").read_text()
    assert set(exported) == set(re.findall(r"(fusile_\w+)\(", header))
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", library).stdout)
    assert all(re.fullmatch(SYSTEM_LIBRARIES, name) for name in needed)
