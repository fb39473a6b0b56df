"""cushare.torch.from_pretrained(), against Transformers' own."""

import copy
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cushare
import pytest
from support import PATIENCE, eventually, finish, posix_only, program, started

torch = pytest.importorskip("torch", reason="needs PyTorch")
tf = pytest.importorskip("transformers", reason="needs Transformers")
from cushare.torch import FallbackWarning, from_pretrained  # noqa: E402
from support_models import FAMILIES, assert_same, outputs, save  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::cushare.torch.FallbackWarning")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CAUSAL = tf.AutoModelForCausalLM
WITH_SUPPORT = f"sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
SECOND_PROCESS = """
import cushare.torch, support_models as models
root, device = sys.argv[1:]
own = models.tf.PreTrainedModel.from_pretrained.__func__
models.tf.PreTrainedModel.from_pretrained = None
ours = {
    family: cushare.torch.from_pretrained(loader, f"{root}/{family}", device_map=device)
    for family, (loader, _, _) in models.FAMILIES.items()
}
results = {family: models.outputs(model, family) for family, model in ours.items()}
models.tf.PreTrainedModel.from_pretrained = classmethod(own)
for family, (loader, _, _) in models.FAMILIES.items():
    theirs = loader.from_pretrained(f"{root}/{family}").to(device)
    models.assert_same(ours[family], theirs, family)
    assert results[family].keys() == models.outputs(theirs, family).keys()
    print(family)
"""


def residents():
    names = [entry["name"] for entry in cushare.list_names()["entries"]]
    return {name for name in names if name.startswith("pretrained/")}


@pytest.fixture(autouse=True)
def made():
    """Gives the names that the test has left resident so far, and frees them afterwards."""
    before = residents()
    yield lambda: residents() - before
    for name in residents() - before:
        cushare.remove_buffer(name)


@pytest.fixture
def loads(monkeypatch):
    """The times that Transformers has loaded a model."""
    own, calls = tf.PreTrainedModel.from_pretrained.__func__, []

    def counted(kind, *args, **options):
        calls.append(kind)
        return own(kind, *args, **options)

    monkeypatch.setattr(tf.PreTrainedModel, "from_pretrained", classmethod(counted))
    return calls


def test_each_family_is_equal_here_and_in_a_process_that_loads_nothing(tmp_path, made):
    for family, (loader, _, _) in FAMILIES.items():
        folder = save(family, tmp_path / family)
        ours = from_pretrained(loader, folder, device_map=DEVICE)
        assert_same(ours, loader.from_pretrained(folder).to(DEVICE), family)
    assert len(made()) == len(FAMILIES)
    with started(*program(WITH_SUPPORT + SECOND_PROCESS), tmp_path, DEVICE) as process:
        assert finish(process, 180)[0].split() == [*FAMILIES]


def test_other_options_never_share_and_other_spellings_do(tmp_path, made, monkeypatch):
    save("t5", tmp_path)
    config = tf.T5Config.from_pretrained(tmp_path, layer_norm_epsilon=0.5)
    ways = [{}, {"dtype": torch.float16}, {"dtype": torch.bfloat16}, {"config": config}]
    ways += [{"layer_norm_epsilon": 0.1}, {"layer_norm_epsilon": 0.2}]
    for options in ways * 2:
        theirs = tf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path, **options)
        ours = from_pretrained(tf.AutoModelForSeq2SeqLM, tmp_path, **options)
        assert_same(ours, theirs, "t5")
        assert [p.dtype for p in ours.parameters()] == [p.dtype for p in theirs.parameters()]
    monkeypatch.chdir(tmp_path)
    again = from_pretrained(
        tf.AutoModelForSeq2SeqLM, ".", dtype="float16", device_map="cpu", token="x"
    )
    assert again.name_or_path == again.config.name_or_path == "."
    assert len(made()) == len(ways)


def test_a_constructors_option_and_a_classs_own_changes_are_kept(tmp_path):
    save("bert", tmp_path / "bert"), save("t5", tmp_path / "t5")
    assert from_pretrained(tf.AutoModel, tmp_path / "bert", add_pooling_layer=False).pooler is None
    ours = from_pretrained(tf.T5EncoderModel, tmp_path / "t5")
    assert ours.config == tf.T5EncoderModel.from_pretrained(tmp_path / "t5").config


def test_files_that_change_are_loaded_anew_and_earlier_models_keep_theirs(tmp_path, made):
    earlier = from_pretrained(CAUSAL, save("llama", tmp_path))
    expected, names = outputs(earlier, "llama"), made()
    (tmp_path / "tokenizer.json").write_text("{}")
    from_pretrained(CAUSAL, tmp_path)
    assert made() == names
    later = from_pretrained(CAUSAL, save("llama", tmp_path))
    assert_same(later, CAUSAL.from_pretrained(tmp_path), "llama")
    assert len(made()) == 1 and made() != names
    torch.testing.assert_close(outputs(earlier, "llama"), expected)
    tf.GenerationConfig(max_new_tokens=2).save_pretrained(tmp_path)
    assert from_pretrained(CAUSAL, tmp_path).generation_config.max_new_tokens == 2


def test_files_that_change_during_the_load_leave_nothing_resident(tmp_path, made, monkeypatch):
    save("llama", tmp_path / "model"), save("llama", tmp_path / "newer")
    own = CAUSAL.from_pretrained

    def overtaken(*args, **options):
        loaded = own(*args, **options)
        monkeypatch.undo()
        shutil.rmtree(tmp_path / "model"), os.rename(tmp_path / "newer", tmp_path / "model")
        return loaded

    monkeypatch.setattr(CAUSAL, "from_pretrained", overtaken)
    with pytest.warns(FallbackWarning, match="changed"):
        ours = from_pretrained(CAUSAL, tmp_path / "model")
    assert_same(ours, own(tmp_path / "model"), "llama")
    assert not made()


def test_first_calls_at_once_load_once(tmp_path, loads):
    save("gpt2", tmp_path)
    barrier = threading.Barrier(4)

    def call(_):
        barrier.wait(PATIENCE)
        return outputs(from_pretrained(CAUSAL, tmp_path), "gpt2")

    first, *others = ThreadPoolExecutor(4).map(call, range(4))
    assert len(loads) == 1
    torch.testing.assert_close(others, [first] * 3)


@posix_only
def test_a_loader_that_is_killed_lets_the_next_one_load(tmp_path, made, loads):
    save("gpt2", tmp_path)
    if (child := os.fork()) == 0:
        CAUSAL.from_pretrained = lambda *args, **options: threading.Event().wait()
        try:
            from_pretrained(CAUSAL, tmp_path)
        finally:
            os._exit(1)
    try:
        eventually(made)
        waiting = ThreadPoolExecutor().submit(from_pretrained, CAUSAL, tmp_path)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
        assert not loads
    finally:
        os.kill(child, 9), os.waitpid(child, 0)
    assert_same(waiting.result(PATIENCE), CAUSAL.from_pretrained(tmp_path), "gpt2")


def test_an_interrupted_load_leaves_nothing(tmp_path, made, monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    save("gpt2", tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cushare.torch.Publisher, "update", interrupted)
        from_pretrained(CAUSAL, tmp_path)
    assert not made()
    assert_same(from_pretrained(CAUSAL, tmp_path), CAUSAL.from_pretrained(tmp_path), "gpt2")


def test_a_new_head_is_drawn_as_transformers_draws_it_and_can_be_trained(tmp_path):
    save("bert", tmp_path)
    loader, options = tf.AutoModelForSequenceClassification, {"output_loading_info": True}
    for seed in (1, 2):
        torch.manual_seed(seed)
        theirs, their_info = loader.from_pretrained(tmp_path, num_labels=3, **options)
        torch.manual_seed(seed)
        ours, info = from_pretrained(loader, tmp_path, num_labels=3, **options)
        assert_same(ours, theirs, "bert")
        assert info == their_info
    assert {k for k, p in ours.named_parameters() if p.requires_grad} == set(info["missing_keys"])
    ours.train()(**FAMILIES["bert"][2], labels=torch.tensor([1])).loss.backward()
    torch.optim.SGD(ours.parameters(), 0.1).step()
    assert not torch.equal(ours.classifier.weight, theirs.classifier.weight)


def test_the_model_is_read_only_and_its_copies_are_ordinary(tmp_path):
    folder = save("mixtral", tmp_path / "model")
    ours, theirs = from_pretrained(CAUSAL, folder), CAUSAL.from_pretrained(folder)
    with pytest.raises(cushare.InvalidStateError, match="read-only"), torch.no_grad():
        ours.lm_head.weight.zero_()
    ours.save_pretrained(tmp_path / "saved")
    saved = CAUSAL.from_pretrained(tmp_path / "saved")
    for other in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), saved):
        torch.testing.assert_close(outputs(other, "mixtral"), outputs(theirs, "mixtral"))
        other.lm_head.weight.data.zero_()
    ours.config.rms_norm_eps, ours.generation_config.max_new_tokens = 1.0, 1
    assert_same(from_pretrained(CAUSAL, folder), theirs, "mixtral")


class Hooked(tf.GPT2LMHeadModel):
    @classmethod
    def from_pretrained(cls, *args, **options):
        loaded = super().from_pretrained(*args, **options)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.lm_head.register_forward_hook(lambda layer, inputs, logits: -logits)
        return loaded


def test_what_cannot_be_shared_is_transformers_own_with_the_reason(tmp_path, made):
    save("gpt2", tmp_path)
    with pytest.warns(FallbackWarning, match="loading changes its Linear 'lm_head'"):
        assert_same(from_pretrained(Hooked, tmp_path), Hooked.from_pretrained(tmp_path), "gpt2")
    with pytest.raises(OSError, match="no file named"):
        from_pretrained(CAUSAL, tmp_path, variant="absent")
    with pytest.raises(OSError):
        from_pretrained(CAUSAL, tmp_path / "absent")
    with pytest.raises(TypeError, match="publish"):
        from_pretrained(torch.nn.Linear, tmp_path)
    assert not made()


def test_a_model_of_the_hub_is_found_again_offline(loads):
    name = "distilbert/distilgpt2"
    try:
        ours = from_pretrained(CAUSAL, name)
    except OSError as error:
        pytest.skip(f"cannot fetch {name}: {error}")
    again = from_pretrained(CAUSAL, name, local_files_only=True)
    assert len(loads) == 1
    theirs = CAUSAL.from_pretrained(name, local_files_only=True)
    assert_same(ours, theirs, "gpt2"), assert_same(again, theirs, "gpt2")
