"""Which files `cushare load` takes from a folder, as tools and people leave them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save

ONE, TWO = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
UNET = "diffusion_pytorch_model"


def tensors(**values):
    return save({key: np.array([value], "u1") for key, value in values.items()})


def index(**shards):
    return json.dumps({"metadata": {}, "weight_map": shards}).encode()


def link(target):
    return Path(target)


RIGHT, WRONG = tensors(a=1, b=2), tensors(a=9, b=9)
A, B = tensors(a=1), tensors(b=2)
SHARDS = {ONE: A, TWO: B}
SHARDED = SHARDS | {INDEX: index(a=ONE, b=TWO)}
STALE_SHARDED = SHARDED | {ONE: tensors(a=9), TWO: tensors(b=9)}
HALVES = [f"model.fp16-0000{n}-of-00002.safetensors" for n in (1, 2)]
SHARDED_VARIANT = dict(zip(HALVES, (A, B), strict=True)) | {
    "model.safetensors.index.fp16.json": index(a=HALVES[0], b=HALVES[1])
}
HUB = {
    "../blobs/aa/aaaa": A,
    "../blobs/bb/bbbb": B,
    "blobs/a": link("../../blobs/aa/aaaa"),
    "blobs/b": link("../../blobs/bb/bbbb"),
    "blobs/i": SHARDED[INDEX],
    "refs/main": b"new",
    f"snapshots/new/{ONE}": link("../../blobs/a"),
    f"snapshots/new/{TWO}": link("../../blobs/b"),
    f"snapshots/new/{INDEX}": link("../../blobs/i"),
    f"snapshots/earlier/{WHOLE}": WRONG,
}

# Each is the files in "m", what follows `cushare load`, and words that it must say.
LOADED = {
    "index": (SHARDED, "m", f"2 shards, by m/{INDEX}"),
    "index, named": (SHARDED, f"m/{INDEX}", INDEX),
    "index, saved on Windows": (SHARDED | {INDEX: b"\xef\xbb\xbf" + SHARDED[INDEX]}, "m/", INDEX),
    "index of odd names": (
        {"w.safetensors.index.json": index(a="1.safetensors", b="./in/2")}
        | {"1.safetensors": A, "in/2": B},
        "m",
        "w.safetensors.index.json",
    ),
    "one shard, named": (SHARDED, f"m/{TWO}", INDEX),
    "no index": (SHARDS, "m", "2 numbered shards"),
    "no index, one named": (SHARDS, f"m/{TWO}", "2 numbered shards"),
    "counted from 0": ({"m-0-of-1.safetensors": A, "m-1-of-1.safetensors": B}, "m", "2 numbered"),
    "another set's index": (SHARDS | {INDEX: index(a="gone")}, f"m/{ONE}", "2 numbered shards"),
    "stale index": ({WHOLE: RIGHT, INDEX: SHARDED[INDEX]}, "m", f"{INDEX} was passed over"),
    "file and shards": (STALE_SHARDED | {WHOLE: RIGHT}, "m", f"From m/{WHOLE};"),
    "Diffusers' file and shards": (
        {f"{UNET}.safetensors": WRONG, f"{UNET}.safetensors.index.json": index(a="1", b="2")}
        | {"1": A, "2": B},
        "m",
        f"{UNET}.safetensors was passed over",
    ),
    "Mistral's second copy": (SHARDED | {"consolidated.safetensors": WRONG}, "m", INDEX),
    "named by config": (
        {WHOLE: WRONG, "own.safetensors": RIGHT}
        | {"config.json": b'{"limit": Infinity, "transformers_weights": "own.safetensors"}'},
        "m",
        "own.safetensors",
    ),
    "variant beside": ({WHOLE: RIGHT, "model.fp16.safetensors": WRONG}, "m", WHOLE),
    "variant asked": (STALE_SHARDED | SHARDED_VARIANT, "m --variant fp16", "index.fp16.json"),
    "only variant": (SHARDED_VARIANT, "m", "index.fp16.json"),
    "Diffusers' variant": (
        {f"{UNET}.safetensors": WRONG, f"{UNET}.fp16.safetensors": RIGHT},
        "m --variant fp16",
        f"{UNET}.fp16.safetensors",
    ),
    "from macOS": ({"lora.safetensors": RIGHT, "._lora.safetensors": b"\0\5\x16\7"}, "m", "/lora"),
    "superseded tensor": (SHARDED | {ONE: tensors(a=1, b=9)}, "m", INDEX),
    "unlisted tensor": ({ONE: RIGHT, INDEX: index(a=ONE)}, "m", "1 shard,"),
    "the user's link": (SHARDED | {"../far": B, TWO: link("../far")}, "m", INDEX),
    "hub snapshot": (HUB, "m/snapshots/new", INDEX),
    "hub repository": (HUB, "m", "snapshots/new/"),
}
REFUSED = {
    "missing shard": ({ONE: A, INDEX: SHARDED[INDEX]}, "m", TWO),
    "lone shard": ({ONE: A}, "m", "shard 2 of 2 is missing"),
    "lone shard, named": ({TWO: B}, f"m/{TWO}", "shard 1 of 2 is missing"),
    "two sets": (SHARDS | {"model-00001-of-00001.safetensors": WRONG}, "m", "two sets"),
    "shards that overlap": (SHARDS | {TWO: WRONG}, "m", 'two tensors are named "a"'),
    "index against order": (SHARDED | {TWO: WRONG}, "m", "Transformers would take"),
    "tensor in no shard": (SHARDED | {TWO: tensors(c=1)}, "m", "not in its shard"),
    "broken link": (SHARDED | {TWO: link("../gone")}, "m", "link to a file that is gone"),
    "LFS shard": (SHARDED | {TWO: b"version https://git-lfs.github.com/spec/v1\n"}, "m", "LFS"),
    "two variants": (SHARDED_VARIANT | {"model.bf16.safetensors": WRONG}, "m", "--variant"),
    "absent variant": ({WHOLE: RIGHT}, "m --variant fp16", f'"fp16"; it has {WHOLE}'),
    "variant of a file": ({WHOLE: RIGHT}, f"m/{WHOLE} --variant fp16", "no folder"),
    "only a pickle": ({"pytorch_model.bin": b"PK"}, "m", "only pytorch_model.bin"),
    "pickle and others": ({"pytorch_model.bin": b"PK", "x.safetensors": A}, "m", "x.safetensors"),
    "adapter beside": ({WHOLE: RIGHT, "adapter_config.json": b"{}"}, "m", "adapter"),
    "pipeline": ({"model_index.json": b"{}", "unet/x": A, "v1.safetensors": A}, "m", ": unet"),
    "training run": ({f"checkpoint-5/{WHOLE}": RIGHT}, "m", "checkpoint-5"),
    "hub without main": (HUB | {"refs/main": b"gone"}, "m", "earlier, new"),
    "index leads up": ({"../far": A, INDEX: index(a="../far")}, "m", "inside"),
    "index from the root": ({INDEX: index(a="/far")}, "m", "inside"),
    "config leads up": ({"config.json": b'{"transformers_weights": "../far"}'}, "m", "outside"),
    "shard is a folder": ({INDEX: index(a="in"), "in/x": A}, "m", "regular"),
}


def write(files):
    for name, content in files.items():
        path = Path(os.path.normpath(f"m/{name}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(content) if isinstance(content, Path) else path.write_bytes(content)


@pytest.mark.parametrize("case", LOADED)
def test_the_whole_model_is_loaded_and_its_files_are_named(sh, case):
    files, arguments, words = LOADED[case]
    write(files)
    said = sh(f"cushare load {arguments} model --device host 2>&1").decode()
    sh("cushare save model out.safetensors; cushare rm model")
    assert {k: v.item() for k, v in load_file("out.safetensors").items()} == {"a": 1, "b": 2}
    assert words in said


@pytest.mark.parametrize("case", REFUSED)
def test_a_part_or_a_doubt_is_refused_with_the_cause(sh, case):
    files, arguments, words = REFUSED[case]
    write(files)
    assert words in sh(f"cushare load {arguments} model --device host", 1)
    assert json.loads(sh("cushare ls --json"))["entries"] == []


def test_a_pipe_in_a_shards_place_does_not_hang(sh):
    write({INDEX: index(a="pipe")})
    os.mkfifo("m/pipe")
    assert "regular" in sh("cushare load m model", 1)
