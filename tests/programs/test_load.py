"""cushare load and save, on files that safetensors and NumPy write."""

import gzip
import json
import os
import pickle
import pty
import struct
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize, safe_open
from safetensors.numpy import load_file, save_file

NUMBERS = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
FORMATS = Path(__file__).parents[1] / "formats"


def sample(dtype, *shape):
    return (np.arange(int(np.prod(shape))) % 97).reshape(shape).astype(dtype)


def round_trip(sh, source, target, options=""):
    try:
        sh(f"cushare load {source} model {options}")
        assert json.loads(sh("cushare ls --json"))["entries"][0]["durable"]
        sh(f"cushare save model {target}")
    finally:
        sh("cushare rm model || true")
    assert json.loads(sh("cushare ls --json"))["entries"] == []


@pytest.mark.parametrize("where", ["host", "linux", "error-71", "no-pin"])
def test_safetensors_come_back_equal(sh, where):
    sh.environment["CUSHARE_SIM"] = "linux" if where == "host" else where
    tensors = {f"of {dtype}": sample(dtype, 3, 5) for dtype in NUMBERS} | {
        'naïve "名前"\n\\u0000': sample(ml_dtypes.bfloat16, 7),
        "empty": sample("f4", 0, 3),
        "scalar": sample("i8"),
        "large": sample("f4", 5_000_001),
    }
    save_file(tensors, "in.safetensors", {"format": "pt", "née": "x\ty"})
    round_trip(
        sh,
        "in.safetensors",
        "out.safetensors",
        "--stamp int4 --device " + ("host" if where == "host" else "0"),
    )
    before, after = (
        dict(deserialize(Path(f"{n}.safetensors").read_bytes())) for n in ("in", "out")
    )
    assert after == before
    with safe_open("out.safetensors", "np") as saved:
        assert saved.metadata() == {"format": "pt", "née": "x\ty", "cushare.stamp": "int4"}


def test_only_a_driver_that_is_there_and_fails_is_reported(sh):
    np.save("in.npy", sample("u1", 4))
    line = "cushare load in.npy model 2>&1 && cushare rm model"
    assert b"803" in sh(f"export CUSHARE_SIM=mismatch; {line}")
    assert b"driver" not in sh(f"unset CUSHARE_DRIVER; {line}")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_comes_back_equal(sh, version):
    arrays = [
        sample(">f8", 3, 4),
        sample(">c8", 5),
        sample("c16", 2),
        sample("u1"),
        sample("i4", 0, 2),
    ]
    arrays += [np.asfortranarray(sample(dtype, 3, 4, 5)) for dtype in (">i2", "f2", "?")]
    for array in arrays:
        with open("in.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        round_trip(sh, "in.npy", "out.npy")
        saved = np.load("out.npy")
        assert (saved.dtype, saved.shape) == (array.dtype.newbyteorder("="), array.shape)
        assert (saved == array).all()
    round_trip(sh, "in.npy", "out.safetensors")
    assert (load_file("out.safetensors")["array"] == arrays[-1]).all()


# Gives a buffer the packed description in a file, and runs a command while that has the name "old".
SERVE = """
import ctypes as c, subprocess, sys
library = c.CDLL(sys.argv[1])
packed, size = open(sys.argv[2], "rb").read(), c.c_uint64(280)
context, buffer, storage = c.c_void_p(), c.c_void_p(), c.c_void_p()
description = (c.c_size_t * 7)(56)
options = (c.c_size_t * 3)(24, 0, c.addressof(description))
for status in (
    library.cushare_description_unpack(packed, c.c_size_t(len(packed)), size, description,
                                       c.byref(storage)),
    library.cushare_context_create(None, c.byref(context)),
    library.cushare_buffer_create(context, size, options, c.byref(buffer)),
    library.cushare_buffer_acquire(buffer, 1, c.c_uint64(0), None, c.c_int64(-1)),
    library.cushare_buffer_release(buffer, None),
    library.cushare_buffer_share(buffer, b"old"),
):
    assert status == 0
sys.exit(subprocess.call(sys.argv[3:]))
"""


def test_a_description_that_release_1_1_loaded_is_saved_as_it_was(sh):
    """Both files are that release's: the names are JSON in the description's metadata."""
    Path("serve.py").write_text(SERVE)
    library = '"$(dirname "$(command -v cushare)")/../lib/libcushare.so"'
    described = FORMATS / "loaded-1.1.description"
    sh(f"'{sys.executable}' serve.py {library} '{described}' cushare save old out.safetensors")
    assert Path("out.safetensors").read_bytes() == (FORMATS / "saved-1.1.safetensors").read_bytes()


def test_names_of_any_length_come_back(sh):
    tensors = {"": sample("u1", 1), "long" * 2000: sample("u1", 2)}
    save_file(tensors, "in.safetensors")
    round_trip(sh, "in.safetensors", "out.safetensors")
    assert {k: v.size for k, v in load_file("out.safetensors").items()} == {"": 1, "long" * 2000: 2}


def safetensors_file(data_bytes, **entries):
    fields = ("dtype", "shape", "data_offsets")
    header = json.dumps({k: dict(zip(fields, v, strict=True)) for k, v in entries.items()}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(data_bytes)


def test_types_of_less_than_a_byte_come_back_equal(sh):
    forms = {"pairs": ("F4", [3, 4], [0, 6]), "odd": ("F4", [2, 3], [6, 9])}
    forms |= {"e2m3": ("F6_E2M3", [4], [9, 12]), "e3m2": ("F6_E3M2", [2, 4], [12, 18])}
    Path("in.safetensors").write_bytes(safetensors_file(0, **forms) + bytes(range(1, 19)))
    round_trip(sh, "in.safetensors", "out.safetensors")
    before, after = (
        dict(deserialize(Path(f"{n}.safetensors").read_bytes())) for n in ("in", "out")
    )
    assert after == before


def test_more_tensors_than_a_frame_can_describe(sh):
    count = 210_000
    names = (f"model.layers.{n // 3456}.mlp.experts.{n % 3456}.weight_scale" for n in range(count))
    forms = {name: ("U8", [1], [n, n + 1]) for n, name in enumerate(names)}
    values = sample("u1", count).tobytes()
    Path("in.safetensors").write_bytes(safetensors_file(0, **forms) + values)
    round_trip(sh, "in.safetensors", "out.safetensors", "--device 0")
    saved = dict(deserialize(Path("out.safetensors").read_bytes()))
    assert b"".join(saved[name]["data"] for name in forms) == values


def test_a_terminal_shows_progress_and_a_pipe_does_not(sh):
    np.save("in.npy", sample("f4", 1000))
    terminal, line = pty.openpty()
    try:
        sh(f"cushare load in.npy model 2>{os.ttyname(line)}")
        assert b"%)" in os.read(terminal, 4096)
        assert "%)" not in sh("cushare load in.npy model --replace 2>&1").decode()
    finally:
        sh("cushare rm model")
        os.close(terminal)
        os.close(line)


@pytest.mark.parametrize("where", ["host", "linux", "error-71"])
def test_replace_makes_the_next_version_or_changes_nothing(sh, where):
    sh.environment["CUSHARE_SIM"] = "linux" if where == "host" else where
    device = "--device host" if where == "host" else ""
    tensors = {"a": sample("f4", 3, 5), "b": sample("i2", 7), "empty": sample("u1", 0)}
    newer = {key: tensor + 1 for key, tensor in tensors.items()}
    save_file(tensors, "old.safetensors", {"step": "1"})
    save_file({"b": newer["b"], "empty": newer["empty"]}, "new-1-of-2.safetensors", {"step": "2"})
    save_file({"a": newer["a"]}, "new-2-of-2.safetensors")
    sh(f"cushare load old.safetensors model --replace {device}")
    try:
        said = sh("cushare load new-1-of-2.safetensors model --replace 2>&1").decode()
        assert "as version 2" in said and "keeps the __metadata__" in said
        for other, options, words in [
            (tensors | {"a": sample("f2", 3, 5)}, "", "F16[3, 5] in the file, and F32[3, 5]"),
            (tensors | {"a": sample("f4", 5, 3)}, "", "F32[5, 3] in the file"),
            (tensors | {"c": sample("f4", 1)}, "", '"c" is only in the file'),
            ({"a": tensors["a"]}, "", '"b" is not in the file'),
            (tensors, "--stamp int4", 'the stamp is "int4"'),
        ]:
            save_file(other, "other.safetensors")
            assert words in sh(f"cushare load other.safetensors model --replace {options}", 1)
        sh("cushare save model out.safetensors")
    finally:
        sh("cushare rm model")
    saved = load_file("out.safetensors")
    assert {k: v.tolist() for k, v in saved.items()} == {k: v.tolist() for k, v in newer.items()}


def npy_file(array):
    np.save("made.npy", array)
    return Path("made.npy").read_bytes()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"", "truncated"),
        (lambda: safetensors_file(0), "no tensors"),
        (lambda: safetensors_file(8, a=("F32", [2], [0, 8]))[:20], "truncated"),
        (lambda: safetensors_file(7, a=("F32", [2], [0, 8])), "truncated"),
        (lambda: safetensors_file(12, a=("F32", [2], [0, 8]), b=("F32", [2], [4, 12])), "overlap"),
        (lambda: safetensors_file(8, a=("F32", [3], [0, 8])), "needs 12 bytes"),
        (lambda: safetensors_file(8, a=("F32", [2], [8, 0])), "data_offsets"),
        (lambda: safetensors_file(8, a=("F32", [-2], [0, 8])), "shape"),
        (lambda: safetensors_file(0, a=("F32", [2**40, 2**40], [0, 0])), "1 TiB"),
        (lambda: safetensors_file(8, a=("F4\x1b[2J", [2], [0, 8])), "unknown dtype"),
        (lambda: struct.pack("<Q", 100_000_001) + b"{}", "100 MB"),
        (lambda: struct.pack("<Q", 2) + b"[]", "JSON object"),
        (lambda: b"PK\3\4" + bytes(range(60)), "PyTorch checkpoint"),
        (lambda: pickle.dumps({"a": 1}, 2), "pickle"),
        (lambda: pickle.dumps({"a": 1}, 4), "pickle"),
        (lambda: b"GGUF\3\0\0\0" + bytes(64), "GGUF"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "git lfs pull"),
        (lambda: b"<!DOCTYPE html>", "web page"),
        (lambda: gzip.compress(safetensors_file(8, a=("F32", [2], [0, 8]))), "gzip"),
        (lambda: bytes(4096), "unfinished download"),
        (lambda: npy_file(sample("f4", 100))[:-1], "truncated"),
        (lambda: npy_file(np.array(["text"])), "unknown dtype"),
        (lambda: npy_file(np.array([{}])), "unknown dtype"),
        (lambda: npy_file(np.zeros(1, "i4,f4")), "structured"),
    ],
)
def test_a_bad_file_is_named_and_leaves_nothing(sh, make, words):
    Path("bad").write_bytes(make())
    errors = sh("cushare load bad model", 1)
    assert words in " ".join(errors.split())
    assert "\x1b" not in errors
    assert json.loads(sh("cushare ls --json"))["entries"] == []


def test_a_failed_save_leaves_the_old_file(sh):
    np.save("in.npy", sample("f4", 100_000))
    Path("out.npy").write_bytes(b"old")
    sh("cushare load in.npy model --device host")
    try:
        assert "in use" in sh("cushare load in.npy model", 1)
        assert "cannot write" in sh("trap '' XFSZ; ulimit -f 100; cushare save model out.npy", 1)
    finally:
        sh("cushare rm model")
    assert Path("out.npy").read_bytes() == b"old"
    assert sorted(os.listdir()) == ["in.npy", "names", "out.npy"]
    assert "no buffer has that name" in sh("cushare rm model", 1)
