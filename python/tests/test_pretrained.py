"""A real model, from the Hugging Face hub or its cache."""

import os
import runpy
import subprocess

import cushare
import pytest
from support import EXAMPLES, built, finish, posix_only, program, started

torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs Transformers")
from cushare.torch import attach, publish  # noqa: E402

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


def snapshot(*more_files):
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(
            MODEL, allow_patterns=["config.json", "model.safetensors", *more_files]
        )
    except OSError as error:
        pytest.skip(f"cannot fetch {MODEL}: {error}")


def test_a_loaded_model_gives_the_logits_of_from_pretrained(name, tmp_path):
    folder = snapshot()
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


def tiny_llama(device):
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2)
    return transformers.LlamaForCausalLM(config).to(device).eval()


def test_generate_has_one_version_for_all_its_tokens(name, tmp_path):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    source, served = tiny_llama(device), tiny_llama(device)
    tokens = torch.arange(3, 8, device=device)[None]

    def generate(model, *processors):
        options = {"min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0}
        return model.generate(tokens, logits_processor=list(processors), **options).tolist()

    def update(tokens, scores):
        source.load_state_dict(tiny_llama(device).state_dict())
        publisher.update()
        return scores

    with publish(source, name) as publisher, attach(served, name):
        expected = generate(source)
        assert generate(served, update) == expected
        assert generate(served) == generate(source) != expected

        compiled = torch.compile(served, backend="aot_eager", fullgraph=True)
        for _ in range(2):
            update(None, None)
            with torch.no_grad():
                torch.testing.assert_close(compiled(tokens).logits, source(tokens).logits)

        served.save_pretrained(tmp_path)
        loaded = transformers.LlamaForCausalLM.from_pretrained(tmp_path).to(device)
        assert generate(loaded) == generate(source)


def test_example_pretrained(capsys):
    snapshot("tokenizer*", "generation_config.json", "vocab.json", "merges.txt")
    runpy.run_path(str(EXAMPLES / "pretrained.py"))
    (resident,) = (e["name"] for e in cushare.list_names()["entries"] if "distilgpt2" in e["name"])
    cushare.remove_buffer(resident)
    assert capsys.readouterr().out.startswith("One, two, three, four")


@posix_only
def test_example_web_tokens():
    snapshot("tokenizer*", "generation_config.json", "vocab.json", "merges.txt")
    offline = {"HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    with started(EXAMPLES / "web_tokens.py", env=os.environ | offline) as process:
        assert finish(process, 120)[0].startswith("12 whole and equal responses: ' the'")
