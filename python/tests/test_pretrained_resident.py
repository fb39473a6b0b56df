"""cushare.torch.from_pretrained(), against Transformers' own."""

import copy
import gc
import itertools
import json
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cushare
import pytest
from support import PATIENCE, eventually, finish, interrupt_at, posix_only, program, started

torch = pytest.importorskip("torch", reason="needs PyTorch")
tf = pytest.importorskip("transformers", reason="needs Transformers")
from cushare.torch import FallbackWarning, from_pretrained  # noqa: E402
from support_models import FAMILIES, LAYERS, assert_same, kinds, outputs, save  # noqa: E402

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
    monkeypatch.chdir(tmp_path)
    again = from_pretrained(
        tf.AutoModelForSeq2SeqLM, ".", dtype="float16", device_map="cpu", token="x", revision="main"
    )
    assert again.name_or_path == again.config.name_or_path == "."
    assert len(made()) == len(ways)


def test_a_constructors_option_and_a_classs_own_changes_are_kept(tmp_path):
    save("bert", tmp_path / "bert"), save("t5", tmp_path / "t5")
    assert from_pretrained(tf.AutoModel, tmp_path / "bert", add_pooling_layer=False).pooler is None
    ours = from_pretrained(tf.T5EncoderModel, tmp_path / "t5")
    assert ours.config == tf.T5EncoderModel.from_pretrained(tmp_path / "t5").config


def test_a_weight_that_the_constructor_makes_off_the_meta_device_is_loaded_too(tmp_path):
    CAUSAL.from_config(tf.DiffLlamaConfig(**LAYERS)).save_pretrained(tmp_path)
    assert_same(from_pretrained(CAUSAL, tmp_path), CAUSAL.from_pretrained(tmp_path), "llama")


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


def test_weights_below_the_folder_or_behind_a_link_are_watched_too(tmp_path, made):
    for run in ("first", "first", "second"):
        model = CAUSAL.from_config(FAMILIES["llama"][1])
        model.save_pretrained(tmp_path / run / "below")
        if not (config := tmp_path / run / "config.json").exists():
            named = {"transformers_weights": "below/model.safetensors"}
            config.write_text(json.dumps(model.config.to_dict() | named))
            (tmp_path / "latest").unlink(missing_ok=True)
            (tmp_path / "latest").symlink_to(run)
        ours = from_pretrained(CAUSAL, tmp_path / "latest")
        assert torch.equal(ours.lm_head.weight, model.lm_head.weight) and len(made()) == 1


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
@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
def test_a_loader_that_cannot_finish_lets_the_next_one_load(
    tmp_path, made, loads, fate, monkeypatch
):
    for seconds in ("_CHECK_SECONDS", "_ANSWER_SECONDS"):
        monkeypatch.setattr(f"cushare.torch._pretrained.resident.{seconds}", 0.5)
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
        os.kill(child, getattr(signal, fate))
        assert_same(waiting.result(PATIENCE), CAUSAL.from_pretrained(tmp_path), "gpt2")
    finally:
        os.kill(child, signal.SIGKILL), os.waitpid(child, 0)


def test_an_interrupted_load_leaves_nothing(tmp_path, made, monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    save("gpt2", tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cushare.torch.Publisher, "update", interrupted)
        from_pretrained(CAUSAL, tmp_path)
    assert not made()
    assert_same(from_pretrained(CAUSAL, tmp_path), CAUSAL.from_pretrained(tmp_path), "gpt2")


def test_a_new_head_is_drawn_as_transformers_draws_it(tmp_path):
    loader, options = tf.AutoModelForSequenceClassification, {"output_loading_info": True}
    loader.from_pretrained(save("bert", tmp_path / "bare")).save_pretrained(tmp_path / "of two")
    options |= {"num_labels": 3, "ignore_mismatched_sizes": True}
    for seed, folder in enumerate(["bare", "bare", "of two", "of two"]):
        torch.manual_seed(seed)
        theirs, their_info = loader.from_pretrained(tmp_path / folder, **options)
        torch.manual_seed(seed)
        ours, info = from_pretrained(loader, tmp_path / folder, **options)
        assert_same(ours, theirs, "bert")
        assert info == their_info


def train(model, **options):
    optimiser = torch.optim.AdamW(model.train().parameters(), 0.1, **options)
    for _ in range(2):
        tokens = FAMILIES["llama"][2]["input_ids"].to(model.device)
        model(tokens, labels=tokens).loss.backward()
        optimiser.step(), optimiser.zero_grad()
    model.eval()


def write_through_views(model):
    kept = model.lm_head.weight.data[1:]
    with torch.inference_mode():
        model.lm_head.weight[:2] *= 2
    kept.add_(1), model.model.norm.weight.data.div_(3)


def grow_vocabulary(model):
    with torch.no_grad():
        model.resize_token_embeddings(70, mean_resizing=False).weight[64:] = 0.5
        model.lm_head.weight[64:] = 0.5


def replace_as_accelerate_does(model):
    old = model.lm_head.weight
    model.lm_head.weight = type(old)(old * 2, requires_grad=old.requires_grad)


def keep_half_of_the_head(model):
    head = torch.nn.Linear(16, 32, bias=False, device=model.device)
    head.weight.data = model.lm_head.weight.data[:32]
    with torch.no_grad():
        head.weight += 1


def write_from_threads(model):
    def write(row):
        for weight in model.parameters():
            weight.detach()[row].add_(1)

    list(ThreadPoolExecutor(4).map(write, range(4)))


CHANGES = {
    "surgery": keep_half_of_the_head,
    "threads": write_from_threads,
    "successor": replace_as_accelerate_does,
    "train": train,
    "train, fused": lambda model: train(model, fused=True),
    "views": write_through_views,
    "vocabulary": grow_vocabulary,
    "cast": lambda model: model.bfloat16().float().lm_head.weight.data.mul_(2),
    "load": lambda model: model.load_state_dict({k: t * 2 for k, t in model.state_dict().items()}),
    "initialise": lambda model: model.apply(model._init_weights),
    "layer": lambda model: setattr(model.model, "norm", torch.nn.LayerNorm(16).to(model.device)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_this_models_alone_and_outlasts_a_reload(tmp_path, made, change):
    folder = save("llama", tmp_path)
    ours, other = (from_pretrained(CAUSAL, folder, device_map=DEVICE) for _ in range(2))
    theirs, unchanged = (CAUSAL.from_pretrained(folder).to(DEVICE) for _ in range(2))
    CHANGES[change](ours), CHANGES[change](theirs)
    assert_same(other, unchanged, "llama")
    cushare.remove_buffer(*made())
    assert_same(from_pretrained(CAUSAL, folder, device_map=DEVICE), unchanged, "llama")
    torch.testing.assert_close(outputs(ours, "llama"), outputs(theirs, "llama"))


def test_ctrl_c_in_a_first_write_loses_no_later_one(tmp_path):
    folder = save("gpt2", tmp_path)
    for place in itertools.count():
        weight = from_pretrained(CAUSAL, folder).lm_head.weight
        view, expected = weight.detach()[1:], weight.detach() + 1
        try:
            interrupt_at(place)
            weight.detach().mul_(1)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        weight.detach()[:1].add_(1), view.add_(1)
        assert torch.equal(weight, expected) and torch.equal(view, expected[1:])
    assert place > 10


def test_the_modules_are_ordinary_ones(tmp_path, monkeypatch):
    ours = from_pretrained(CAUSAL, save("gpt2", tmp_path))
    torch.save((ours, [*ours.parameters()], ours.state_dict()), tmp_path / "saved")
    model, parameters, state = torch.load(tmp_path / "saved", weights_only=False)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert state["lm_head.weight"].data_ptr() == state["transformer.wte.weight"].data_ptr()
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda layer, hidden: "patched")
    assert ours.lm_head(None) == "patched"


@posix_only
def test_a_forked_child_has_the_model_as_its_parent_changed_it(tmp_path, made):
    ours = from_pretrained(CAUSAL, save("llama", tmp_path))
    theirs = CAUSAL.from_pretrained(tmp_path)
    grow_vocabulary(ours), grow_vocabulary(theirs)
    ours.model.norm.share_memory(), theirs.model.norm.share_memory()
    cushare.remove_buffer(*made())
    if (child := os.fork()) == 0:
        try:
            torch.set_num_threads(1)
            write_through_views(ours), write_through_views(theirs)
            assert_same(ours, theirs, "llama")
            os._exit(0)
        finally:
            traceback.print_exc(), os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(ours, theirs, "llama")


def test_a_model_that_is_dropped_lets_go_of_the_weights(tmp_path, made):
    def readers():
        gc.collect()
        return [e["readers"] for e in cushare.list_names()["entries"] if e["name"] in made()]

    model = from_pretrained(CAUSAL, save("gpt2", tmp_path))
    result = model(**FAMILIES["gpt2"][2])
    result.logits.sum().backward()
    assert readers() == [1]
    del model, result
    eventually(lambda: readers() == [0])


@posix_only
def test_distributed_training_broadcasts_into_weights_of_its_own(tmp_path):
    ours = from_pretrained(CAUSAL, save("llama", tmp_path))
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        with torch.no_grad():
            torch.distributed.broadcast(ours.lm_head.weight, 0)
        assert type(ours.lm_head.weight) is not torch.nn.Parameter
        torch.nn.parallel.DistributedDataParallel(ours)
    finally:
        torch.distributed.destroy_process_group()
    assert {type(tensor) for tensor in ours.parameters()} == {torch.nn.Parameter}


def test_copies_of_the_model_are_ordinary_and_so_is_compiling_it(tmp_path):
    folder = save("mixtral", tmp_path / "model")
    ours, theirs = from_pretrained(CAUSAL, folder), CAUSAL.from_pretrained(folder)
    ours.save_pretrained(tmp_path / "saved")
    saved = CAUSAL.from_pretrained(tmp_path / "saved")
    for other in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), saved):
        torch.testing.assert_close(outputs(other, "mixtral"), outputs(theirs, "mixtral"))
        assert kinds(other) == kinds(theirs)
    head, hidden = torch.compile(ours.lm_head, backend="aot_eager"), torch.ones(16)
    for _ in range(2):
        torch.testing.assert_close(head(hidden), theirs.lm_head(hidden))
        ours.lm_head.weight.data.mul_(2), theirs.lm_head.weight.data.mul_(2)
    with torch.no_grad():
        doubled = torch.compile(lambda weight: weight.mul_(2), backend="aot_eager")
        for model in (ours, from_pretrained(CAUSAL, folder)):
            doubled(model.model.norm.weight)
            assert torch.equal(model.model.norm.weight, theirs.model.norm.weight * 2)
    ours.config.rms_norm_eps, ours.generation_config.max_new_tokens = 1.0, 1
    assert_same(from_pretrained(CAUSAL, folder), CAUSAL.from_pretrained(folder), "mixtral")


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_weight_that_a_graph_has_cannot_be_written(tmp_path):
    head = from_pretrained(CAUSAL, save("llama", tmp_path), device_map=DEVICE).lm_head
    graph, hidden = torch.cuda.CUDAGraph(), torch.ones(16, device=DEVICE)
    with torch.no_grad():
        head(hidden)
        with torch.cuda.graph(graph):
            head(hidden)
        with pytest.raises(cushare.InvalidStateError, match="CUDA graph"):
            head.weight.zero_()


class Chained(tf.GPT2LMHeadModel):
    @classmethod
    def from_pretrained(cls, *args, **options):
        return super().from_pretrained(*args, **options).eval()


class Hooked(tf.GPT2LMHeadModel):
    @classmethod
    def from_pretrained(cls, *args, **options):
        loaded = super().from_pretrained(*args, **options)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.lm_head.register_forward_hook(lambda layer, inputs, logits: -logits)
        return loaded


def test_what_cannot_be_shared_is_transformers_own_with_the_reason(tmp_path, made, monkeypatch):
    save("gpt2", tmp_path)
    with monkeypatch.context() as patch, pytest.warns(FallbackWarning, match="Transformers 5"):
        patch.setattr("cushare.torch._pretrained.request.transformers.__version__", "4.57.1")
        assert_same(from_pretrained(CAUSAL, tmp_path), CAUSAL.from_pretrained(tmp_path), "gpt2")
    with pytest.warns(FallbackWarning, match="loading changes its Linear 'lm_head'"):
        assert_same(from_pretrained(Hooked, tmp_path), Hooked.from_pretrained(tmp_path), "gpt2")
    with pytest.warns(FallbackWarning, match="its own from_pretrained"):
        assert_same(from_pretrained(Chained, tmp_path), Chained.from_pretrained(tmp_path), "gpt2")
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
