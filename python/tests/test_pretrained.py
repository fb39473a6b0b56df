"""A real model, from the Hugging Face hub or its cache."""

import subprocess

import cushare
import pytest
from support import built, finish, program, started

torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs Transformers")

MODEL = "distilbert/distilgpt2"
SERVER = """
import sys, torch, cushare.torch
from transformers import AutoConfig, AutoModelForCausalLM

folder, name, expected = sys.argv[1:]
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
weights = cushare.torch.attach(model, name, 0)
assert model.lm_head.weight is model.transformer.wte.weight
tokens, logits = torch.load(expected)
with weights.current(), torch.inference_mode():
    print(torch.equal(model(tokens.to(model.device)).logits, logits))
"""


def test_a_loaded_model_gives_the_logits_of_from_pretrained(name, tmp_path):
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot fetch {MODEL}: {error}")
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).to(device)
    tokens = torch.arange(100, 132)[None]
    with torch.inference_mode():
        torch.save((tokens, model(tokens.to(device)).logits), tmp_path / "expected")

    subprocess.run([built("bin/cushare"), "load", folder, name, "--device", device], check=True)
    try:
        server = (*program(SERVER), folder, name, tmp_path / "expected")
        with started(*server) as first, started(*server) as second:
            assert finish(first)[0] == finish(second)[0] == "True\n"
    finally:
        cushare.remove_buffer(name)
