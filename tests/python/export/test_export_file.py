"""An exported model's file: its documented format, and what becomes of a damaged one."""

import os
import platform
import stat
import struct
import tarfile
from pathlib import Path

import cbor2
import numpy as np
import pytest
import small_model
import xxhash

from fusile import Error, _core

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored code is x86's")
VERSION_1 = Path(__file__).parents[2] / "data" / "version1.fusile"


def load(path, device=None):
    return _core.Model(path, device, None)


@pytest.fixture
def copy(tmp_path):
    def write(contents):
        (tmp_path / "copy.fusile").write_bytes(contents)
        return tmp_path / "copy.fusile"

    return write


@pytest.mark.parametrize(
    ("variable", "value", "chosen"),
    [
        ("FUSILE_CPU_ISA", "avx2", "avx2"),
        ("FUSILE_CPU_ISA", "portable", "portable"),
        ("FUSILE_TARGET", "cuda-sim", "sm_80"),
    ],
)
def test_a_file_of_version_1_runs(monkeypatch, variable, value, chosen):
    monkeypatch.setenv(variable, value)
    model = load(VERSION_1)
    assert model.target == chosen
    small_model.check(model)


def test_other_readers_of_tar_cbor_and_xxh64_follow_the_documented_format():
    whole = VERSION_1.read_bytes()
    with tarfile.open(VERSION_1) as archive:
        members = {member.offset_data: member for member in archive}
        decoder = cbor2.CBORDecoder(archive.extractfile("fusile-model"))
        version, (file_bytes, manifest, checksum) = decoder.decode(), decoder.decode()

    def read(span):
        assert members[span[0]].size == span[1]
        return cbor2.loads(whole[span[0] :][: span[1]])

    assert (version, file_bytes) == (1, len(whole))
    assert len(whole) < 2**20  # and so is one chunk
    hashes = struct.pack("<Q", xxhash.xxh64_intdigest(whole[1024:]))
    seed = xxhash.xxh64_intdigest(cbor2.dumps(manifest))
    assert checksum % 2**64 == xxhash.xxh64_intdigest(hashes, seed)

    arguments, outputs, targets = read(manifest)
    assert arguments[0][:5] == ["ids", "input", "tensor", "int64", [["length", 1, 100, 4]]]
    assert [port[0] for port in outputs] == ["rows", "tangent", "next"]
    assert [target[:2] for target in targets] == [
        ["avx2", "x86_64"],
        ["portable", "x86_64"],
        ["sm_80", "cuda"],
    ]
    for *_, plans, kernels, _ in targets:
        assert all(len(read(plan)) == 6 for _, _, plan in plans)
        assert all(read(code) for _, code in kernels)


def test_every_instruction_set_is_built_here_and_the_best_that_runs_is_chosen(tmp_path):
    path = tmp_path / "all.fusile"
    small_model.export(path, reversed(_core.cpu_targets()))
    runs = {name for name, *_, runs_here in _core.inspect_file(path).targets if runs_here}
    model = load(path)
    assert model.target == next(name for name in _core.cpu_targets() if name in runs)
    small_model.check(model)


def test_two_exports_give_the_same_bytes_whatever_the_threads(tmp_path):
    from processes import run

    for threads in (1, 3):
        script = f"import small_model; small_model.export('{tmp_path}/{threads}', ['avx2'])"
        run(script, OMP_NUM_THREADS=threads, MALLOC_PERTURB_=threads)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


@pytest.mark.parametrize("kept", [12, 511, 1023, 1024, 5000, -1024, -1])
def test_a_truncated_file_is_refused(copy, kept):
    with pytest.raises(Error, match="is truncated: it has"):
        load(copy(VERSION_1.read_bytes()[:kept]))


def test_any_changed_byte_is_noticed(copy):
    whole = VERSION_1.read_bytes()
    for position in [*range(0, 1024, 7), *range(512, 540), *range(len(whole) - 1, 1023, -997)]:
        changed = bytearray(whole)
        changed[position] ^= 1 << position % 8
        with pytest.raises(Error, match=r"corrupt|truncated|newer format|not a Fusile model"):
            load(copy(changed))


def test_a_longer_file_is_refused(copy):
    with pytest.raises(Error, match="longer than its label says"):
        load(copy(VERSION_1.read_bytes() + b"\0"))


def test_a_newer_file_is_refused_by_its_version_alone(copy):
    label = VERSION_1.read_bytes()[:512] + cbor2.dumps(2) + b"\xff" * 511
    with pytest.raises(Error, match=r"newer format, version 2.*Upgrade Fusile"):
        load(copy(label))


@pytest.mark.parametrize("contents", [b"", b"PK\3\4" + bytes(2000), b"\x7fELF", b"text\n" * 500])
def test_a_foreign_file_is_refused(copy, contents):
    with pytest.raises(Error, match="is not a Fusile model"):
        load(copy(contents))


def test_what_is_no_file_is_refused_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("pipe", "not an ordinary"), (".", "not an ordinary"), ("x", "No such")]:
        with pytest.raises(Error, match=f"cannot read .*{cause}"):
            load(tmp_path / name)


def test_a_file_with_no_code_for_this_processor_is_refused(tmp_path, monkeypatch):
    small_model.export(tmp_path / "wide.fusile", ["avx2"])
    monkeypatch.setenv("FUSILE_CPU_ISA", "portable")
    with pytest.raises(Error, match=r"exported for avx2 \(x86_64\).*no code for .*runs portable"):
        load(tmp_path / "wide.fusile")
    monkeypatch.setenv("FUSILE_TARGET", "cuda-sim")
    with pytest.raises(Error, match=r"no code for the .*\(sm_\d+\)"):
        load(tmp_path / "wide.fusile", "cuda")


def test_a_stopped_export_leaves_the_old_file_and_nothing_else(copy):
    path = copy(VERSION_1.read_bytes())

    def stop(stage, done, total):
        if stage == "writing plans":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small_model.export(path, ["portable"], stop)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == VERSION_1.read_bytes()


def test_a_loaded_model_outlives_an_export_over_its_file(copy):
    path = copy(VERSION_1.read_bytes())
    path.chmod(0o640)
    mode, model = stat.S_IMODE(path.stat().st_mode), load(path)
    small_model.export(path, ["portable"])
    small_model.check(model)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_place_that_cannot_be_written_is_refused_before_any_work(tmp_path):
    for path, cause in [(tmp_path, "not an ordinary file"), (tmp_path / "no" / "x", "No such")]:
        with pytest.raises(Error, match=f"cannot write .*{cause}"):
            _core.Exporter(path)


def test_weights_are_read_from_the_mapped_file():
    model = load(VERSION_1)
    before = _core.stats()["frozen_bytes"]
    model.run([np.arange(9), 1.0, 0], model.new_state())
    assert _core.stats()["frozen_bytes"] == before
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert {line.split()[1] for line in maps if line.endswith(VERSION_1.name)} == {"r--s"}
