"""cushare load and save, on files that safetensors and NumPy write."""

import json
import os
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


def write_index(path, weight_map):
    Path(path).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def test_shards_load_from_a_folder_and_from_a_hubs_cache(sh):
    for folder in ("plain", "blobs", "snapshot"):
        os.mkdir(folder)
    tensors = {key: sample("f4", index + 1) for index, key in enumerate("abc")}
    save_file({key: tensors[key] for key in "ab"}, "plain/1.safetensors")
    save_file({"c": tensors["c"]}, "plain/2.safetensors")
    shards = {"a": "1.safetensors", "b": "1.safetensors", "c": "2.safetensors"}
    write_index("plain/model.safetensors.index.json", shards)
    for number, name in enumerate(os.listdir("plain")):
        os.link(f"plain/{name}", f"blobs/{number}")
        os.symlink(f"../blobs/{number}", f"snapshot/{name}")
    for source in ("plain", "plain/model.safetensors.index.json", "snapshot/"):
        round_trip(sh, source, "out.safetensors")
        assert {k: v.tolist() for k, v in load_file("out.safetensors").items()} == {
            k: v.tolist() for k, v in tensors.items()
        }


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        ("../secret.safetensors", "inside"),
        ("/secret", "inside"),
        ("link", "outside"),
        ("pipe", "regular"),
        ("own", "not in its shard"),
    ],
)
def test_an_index_reads_only_its_own_shards(sh, shard, words):
    os.mkdir("model")
    save_file({"a": sample("f4", 1)}, "secret.safetensors")
    save_file({"b": sample("f4", 1)}, "model/own")
    os.symlink("../secret.safetensors", "model/link")
    os.mkfifo("model/pipe")
    write_index("model/index.json", {"a": shard})
    assert words in sh("cushare load model/index.json model", 1)


def safetensors_file(data_bytes, **entries):
    fields = ("dtype", "shape", "data_offsets")
    header = json.dumps({k: dict(zip(fields, v, strict=True)) for k, v in entries.items()}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(data_bytes)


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
