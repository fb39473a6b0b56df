"""Small random models of Transformers' main families, and the means to compare two of them."""

import torch
import transformers as tf

TOKENS = {"input_ids": torch.arange(3, 9)[None]}
LAYERS = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32}
LAYERS |= {"num_hidden_layers": 2, "num_attention_heads": 2}
SPECIAL = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
WHISPER = {"vocab_size": 64, "d_model": 16, "num_mel_bins": 4, "max_source_positions": 8}
WHISPER |= {"decoder_start_token_id": 1, "begin_suppress_tokens": None} | SPECIAL
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}

# Each has the class that loads it, its configuration, and its inputs.
FAMILIES = {
    "gpt2": (
        tf.AutoModelForCausalLM,
        tf.GPT2Config(vocab_size=64, n_embd=16, n_layer=2, n_head=2, **SPECIAL),
        TOKENS,
    ),
    "bert": (tf.AutoModelForMaskedLM, tf.BertConfig(**LAYERS), TOKENS),
    "t5": (
        tf.AutoModelForSeq2SeqLM,
        tf.T5Config(
            vocab_size=64,
            d_model=16,
            d_kv=8,
            d_ff=32,
            num_layers=2,
            num_heads=2,
            decoder_start_token_id=0,
        ),
        TOKENS | {"decoder_input_ids": TOKENS["input_ids"]},
    ),
    "whisper": (
        tf.AutoModelForSpeechSeq2Seq,
        tf.WhisperConfig(**WHISPER),
        {"input_features": torch.linspace(-1, 1, 64).view(1, 4, 16)}
        | {"decoder_input_ids": TOKENS["input_ids"]},
    ),
    "resnet": (
        tf.AutoModelForImageClassification,
        tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
        {"pixel_values": torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)},
    ),
    "llama": (tf.AutoModelForCausalLM, tf.LlamaConfig(**LAYERS), TOKENS),
    "mixtral": (
        tf.AutoModelForCausalLM,
        tf.MixtralConfig(**LAYERS, num_key_value_heads=2, num_local_experts=4),
        TOKENS,
    ),
}


def save(family, folder):
    loader, config, _ = FAMILIES[family]
    model = loader.from_config(config)
    if model.can_generate():
        model.generation_config.update(max_new_tokens=5, repetition_penalty=1.5)
    model.save_pretrained(folder, max_shard_size="10KB")
    return folder


def outputs(model, family):
    inputs = {
        key: value.to(model.device, model.dtype if value.is_floating_point() else None)
        for key, value in FAMILIES[family][2].items()
    }
    with torch.no_grad():
        result = dict(model(**inputs, output_hidden_states=True))
    result.pop("past_key_values", None)
    if model.can_generate() and family != "bert":
        inputs.pop("decoder_input_ids", None)
        result["generated"] = model.generate(**inputs)
    return result


def kinds(model):
    return [(key, p.dtype, p.requires_grad) for key, p in model.named_parameters()]


def assert_same(ours, theirs, family):
    assert type(ours) is type(theirs) and not ours.training
    assert ours.config.to_dict() == theirs.config.to_dict()
    assert ours.config._attn_implementation == theirs.config._attn_implementation
    assert getattr(ours, "generation_config", None) == getattr(theirs, "generation_config", None)
    assert kinds(ours) == kinds(theirs)
    torch.testing.assert_close(outputs(ours, family), outputs(theirs, family), rtol=0, atol=0)
