"""publish() and attach() where the two sides spell their keys differently."""

import copy
import subprocess

import cushare
import pytest
from support import built

torch = pytest.importorskip("torch", reason="needs PyTorch")
from cushare.torch import MismatchError, attach, publish  # noqa: E402
from torch import nn  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
INPUT = torch.ones(2, 4, device=DEVICE)


def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Sequential(nn.Linear(4, 2))).to(DEVICE)


def compiled(model):
    try:
        return torch.compile(model, backend="eager")
    except RuntimeError:
        pytest.skip("this PyTorch has no compiler for this Python")


def parallel(model):
    return nn.DataParallel(model, [0])


def in_part(wrap):
    return lambda model: nn.Sequential(*model[:2], wrap(model[2]))


WRAPPERS = [lambda m: m, compiled, parallel, lambda m: compiled(parallel(m)), in_part(compiled)]


@pytest.mark.parametrize("wrap", [*WRAPPERS, in_part(parallel)])
def test_wrappers_on_either_side_make_no_difference(name, wrap):
    source = layers()
    with publish(wrap(source), name) as publisher, torch.no_grad():
        with publisher.buffer.read() as published:
            assert [*published] == [*source.state_dict()]
        served = [layers(), wrap(layers())]
        served[1](INPUT)
        attached = [attach(model, name) for model in served]
        for other in WRAPPERS:
            source = layers()
            publisher.update(other(source).state_dict())
            for model in served:
                torch.testing.assert_close(model(INPUT), source(INPUT))
        assert not attached[1].missing_keys + attached[1].unexpected_keys


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_the_state_dict_of_a_wrapped_model_attaches(name, wrap):
    source, served = layers(), layers()
    with publish(wrap(source).state_dict(), name), attach(served, name):
        torch.testing.assert_close(served(INPUT), source(INPUT))


def test_a_child_that_is_really_named_module_keeps_its_own_weights(name):
    def make():
        return nn.ModuleDict({"module": nn.ModuleDict({"a": layers()}), "a": layers()})

    source, served = make(), make()
    with publish(source, name), attach(served, name):
        torch.testing.assert_close(copy.deepcopy(served.state_dict()), source.state_dict())


@pytest.fixture
def models():
    pytest.importorskip("transformers", reason="needs Transformers")
    import support_models

    return support_models


def on_meta(loader, config):
    with torch.device("meta"):
        return loader.from_config(config)


@pytest.mark.parametrize("family", ["gpt2", "bert", "llama"])
def test_a_loaded_folder_attaches_with_or_without_the_head(models, family, name, tmp_path):
    loader, config, inputs = models.FAMILIES[family]
    folder = models.save(family, tmp_path)
    subprocess.run([built("bin/cushare"), "load", folder, name, "--device", "host"], check=True)
    try:
        theirs, ours = loader.from_pretrained(folder), on_meta(loader, config)
        base = on_meta(loader, config).base_model
        with attach(ours, name), attach(base, name):
            assert torch.equal(ours(**inputs).logits, theirs(**inputs).logits)
            assert torch.equal(base(**inputs)[0], theirs.base_model(**inputs)[0])
            newer = loader.from_pretrained(models.save(family, tmp_path / "newer"))
            replace = [built("bin/cushare"), "load", tmp_path / "newer", name, "--replace"]
            subprocess.run(replace, check=True)
            assert torch.equal(ours(**inputs).logits, newer(**inputs).logits)
            publish(theirs, name, durable=True).close()
            assert torch.equal(ours(**inputs).logits, theirs(**inputs).logits)
    finally:
        cushare.remove_buffer(name)


def test_replace_fills_what_a_publisher_laid_out_or_refuses(models, name, tmp_path):
    loader, config, inputs = models.FAMILIES["gpt2"]
    replace = [built("bin/cushare"), "load", models.save("gpt2", tmp_path), name, "--replace"]
    served = on_meta(loader, config)
    try:
        with publish(loader.from_config(config), name, durable=True):
            assert b"cannot replace" in subprocess.run(replace, capture_output=True).stderr
        with attach(served, name):
            subprocess.run(replace, check=True)
            expected = loader.from_pretrained(tmp_path)(**inputs).logits
            assert torch.equal(served(**inputs).logits, expected)
    finally:
        cushare.remove_buffer(name)


def test_a_base_models_checkpoint_with_old_names_attaches(models, name):
    loader, config, inputs = models.FAMILIES["gpt2"]
    source, served = loader.from_config(config).eval(), on_meta(loader, config)
    with publish(source.base_model.state_dict(), name), attach(served, name):
        assert torch.equal(served(**inputs).logits, source(**inputs).logits)

    config = models.FAMILIES["bert"][1]
    source = models.tf.AutoModel.from_config(config).eval()
    served = on_meta(models.tf.AutoModel, config)
    old = {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for key, tensor in source.state_dict().items()
    }
    with publish(old, name, replace=True), attach(served, name):
        assert torch.equal(served(**inputs)[0], source(**inputs)[0])
        with pytest.raises(MismatchError, match=r"cls\.predictions.*from_pretrained"):
            attach(on_meta(models.tf.AutoModelForMaskedLM, config), name)


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="needs PyTorch's float4")
def test_types_of_less_than_a_byte_reach_python(name, tmp_path):
    header = b'{"a":{"dtype":"F4","shape":[1,4],"data_offsets":[0,2]},'
    header += b'"b":{"dtype":"F6_E2M3","shape":[2,2],"data_offsets":[2,5]}}'
    (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header + b"\1\2\3\4\5")
    subprocess.run(
        [built("bin/cushare"), "load", tmp_path / "file", name, "--device", "host"], check=True
    )
    try:
        with (
            cushare.Buffer.open(name, device="host", arrays="torch") as buffer,
            buffer.read() as value,
        ):
            assert value["a"].dtype == torch.float4_e2m1fn_x2
            assert value["a"].view(torch.uint8).tolist() == [[1, 2]]
            assert value["b"].tolist() == [3, 4, 5]
    finally:
        cushare.remove_buffer(name)
