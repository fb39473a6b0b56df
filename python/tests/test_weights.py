"""publish() and attach(): on the CPU, and on a GPU where PyTorch has one."""

import copy
import gc
import threading
import time

import cushare
import pytest
from support import EXAMPLES, PATIENCE, eventually, finish, program, run, started

torch = pytest.importorskip("torch", reason="needs PyTorch")
from cushare.torch import MismatchError, attach, publish  # noqa: E402

MODEL = """
import torch, cushare.torch

class Model(torch.nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.embed = torch.nn.Embedding(16, width)
        self.norm = torch.nn.BatchNorm1d(width)
        self.head = torch.nn.Linear(width, 16, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.full((), 3.0), persistent=False)

    def forward(self, tokens):
        return self.head(self.norm(self.embed(tokens))) * self.scale
"""
scope = {}
exec(MODEL, scope)
Model = scope["Model"]


@pytest.fixture(params=["cpu", "cuda"])
def where(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


def on_meta(**options):
    with torch.device("meta"):
        return Model(**options)


def fill(model, value):
    with torch.no_grad():
        model.embed.weight.fill_(value)
        model.norm.bias.fill_(value)


def test_a_module_on_the_meta_device_follows_updates(name, where):
    source, served = Model().to(where).eval(), on_meta()
    tokens = torch.arange(16, device=where)
    with publish(source, name) as publisher, attach(served, name, PATIENCE) as weights:
        address = served.embed.weight.data_ptr()
        assert served.head.weight is served.embed.weight
        for version in range(1, 6):
            with weights.current() as number:
                assert number == version
                before = source(tokens)
                fill(source, version)
                assert publisher.update() == version + 1
                assert torch.equal(served(tokens), before)
            assert torch.equal(served(tokens), source(tokens))
        assert served.embed.weight.data_ptr() == address
        assert publisher.buffer.info.copies <= 2 + (where == "cuda")
        own = copy.deepcopy(served)
        fill(own, 99)
        assert not torch.equal(own(tokens), served(tokens))
        with pytest.raises(cushare.InvalidStateError, match="eval"):
            served.train()(tokens)
    with pytest.raises(cushare.ClosedError):
        served.eval()(tokens)


def test_views_strides_and_narrow_types_survive(name, where):
    grid = torch.arange(48.0, device=where).reshape(6, 8)
    sent = {
        "grid": grid,
        "turned": grid.T,
        "rows": grid[2:4, 1::2],
        "bfloat": grid.bfloat16(),
        "float8": grid.to(torch.float8_e4m3fn),
        "channels_last": torch.randn(2, 3, 4, 5, device=where).contiguous(
            memory_format=torch.channels_last
        ),
        "spread": torch.arange(3, device=where).expand(4, 3),
        "empty": grid[:0],
        "scalar": torch.tensor(True, device=where),
        'naïve "key"\n': torch.ones(1, device=where).expand(5),
    }
    holder = torch.nn.Module()
    for key, tensor in sent.items():
        holder.register_buffer(key, torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"))
    with publish(sent, name), attach(holder, name) as weights, weights.current():
        for key, tensor in sent.items():
            got = getattr(holder, key)
            assert (got.dtype, got.device) == (tensor.dtype, tensor.device)
            assert torch.equal(got.float(), tensor.float())
            assert got.stride() == tensor.stride() or key in ("empty", 'naïve "key"\n')
        assert holder.turned.data_ptr() == holder.grid.data_ptr()
        assert holder.rows.data_ptr() == holder.grid[2, 1].data_ptr()


def test_every_difference_is_listed_and_nothing_changes(name):
    state = Model().state_dict() | {"spare": torch.zeros(1)}
    state["norm.bias"] = state["norm.bias"].half()
    del state["norm.weight"]
    served = on_meta(width=4)
    with publish(state, name, stamp="int4") as publisher:
        with pytest.raises(MismatchError) as refusal:
            attach(served, name, stamp="int8")
        for words in (
            "'int8' here, and 'int4'",
            "'embed.weight' is float32[16, 4] here, and float32[16, 8]",
            "float16[8] as published",
            "'norm.weight' was not published",
            "'spare' is not in the module",
            "'scale' is a buffer",
        ):
            assert words in str(refusal.value)
        assert served.embed.weight.is_meta
        untied = state | {"head.weight": state["head.weight"] + 1}
        for wrong, words in (({"spare": state["spare"]}, "missing"), (untied, "tied")):
            with pytest.raises(MismatchError, match=words):
                publisher.update(wrong)
        assert publisher.version == 1


@pytest.mark.parametrize("ending", ["publish", "durable", "remove"])
def test_a_dropped_publisher_serves_until_its_name_is_wanted(name, where, ending):
    first, second, served = (Model().to(where) for _ in range(3))
    publisher = publish(first, name)
    with pytest.raises(cushare.NameInUseError):
        publish(second, name)
    del publisher
    gc.collect()
    with attach(served, name, 0) as weights:
        assert torch.equal(served.embed.weight, first.embed.weight)
        if ending != "remove":
            with publish(second, name, durable=ending == "durable"):
                eventually(
                    lambda: torch.equal(served.state_dict()["head.weight"], second.head.weight)
                )
        if ending != "publish":
            cushare.remove_buffer(name)
        assert weights.version == 1
    with pytest.raises(cushare.NotFoundError):
        attach(Model(), name, 0)


def test_keys_are_the_tensors_names(name, where):
    source = Model().to(where)
    with publish(source, name, stamp="int4") as publisher, publisher.buffer.read():
        _, names, metadata = publisher.buffer._loan().contents()
    assert set(names) == {*source.state_dict(), "scale"}
    assert metadata == b'{"format": "pt", "cushare.stamp": "int4"}'


def test_a_partial_update_keeps_the_rest(name, where):
    source, served = Model().to(where), Model().to(where)
    with publish(source, name) as publisher, attach(served, name) as weights:
        publisher.update({"norm.bias": torch.full((8,), 5.0)}, partial=True)
        with weights.current():
            assert served.norm.bias.tolist() == [5.0] * 8
            assert torch.equal(served.embed.weight, source.embed.weight)


def test_a_restarted_publisher_goes_on(name, where):
    script = (
        MODEL
        + f"""
model = Model().to({where!r})
torch.nn.init.constant_(model.embed.weight, float(sys.argv[1]))
publisher = cushare.torch.publish(model, {name!r}, durable=True)
print(publisher.version)
input()
"""
    )
    served = on_meta()
    try:
        with started(*program(script), 7) as first:
            assert first.stdout.readline() == "1\n"
            with pytest.raises(cushare.NameInUseError):
                publish(Model(), name, durable=True)
            first.kill()
            first.wait()
        with attach(served, name, PATIENCE) as weights:
            with weights.current():
                assert served.embed.weight.unique().tolist() == [7]
            with started(*program(script), 8) as second:
                with weights.current(2, PATIENCE):
                    assert served.embed.weight.unique().tolist() == [8]
                second.stdin.write("\n")
                finish(second)
    finally:
        cushare.remove_buffer(name)
    assert name not in str(cushare.list_names())


def test_threads_that_overlap_still_get_new_versions(name):
    source, served = Model(), on_meta()
    seen, is_over = set(), threading.Event()

    def serve():
        while not is_over.is_set():
            with weights.current() as version:
                time.sleep(0.002)
                seen.add((version, served.embed.weight[0, 0].item(), served.norm.bias[0].item()))

    fill(source, 1)
    with publish(source, name) as publisher, attach(served, name) as weights:
        threads = [threading.Thread(target=serve) for _ in range(4)]
        for thread in threads:
            thread.start()
        try:
            for version in range(2, 20):
                fill(source, version)
                publisher.update()
                with weights.current() as number:
                    assert number == version
        finally:
            is_over.set()
            for thread in threads:
                thread.join()
    assert all(version == first == last for version, first, last in seen)


def test_example_attach():
    assert run(EXAMPLES / "attach.py") == "version 2 bias [0.5, 0.5]\n"


def test_published_tensors_are_aligned_wherever_their_sources_lay(name):
    memory = torch.arange(200, dtype=torch.uint8)
    source = {"a": memory[8:40].view(torch.float32), "b": memory[42:62].view(torch.int16)}
    source |= {"bytes": memory[67:99], "inside": memory[72:88].view(torch.int64)}
    with (
        publish(source, name),
        cushare.Buffer.open(name, device="host", arrays="torch") as buffer,
        buffer.read() as value,
    ):
        assert [value[key].data_ptr() % 256 for key in source] == [0, 0, 3, 8]
        assert all(torch.equal(value[key], source[key]) for key in source)


def test_a_deep_copy_of_a_parametrised_layer_has_its_own_weights(name):
    def make():
        return torch.nn.Sequential(
            torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 2))
        )

    served, ones = make(), torch.ones(2)
    with publish(make(), name) as publisher, attach(served, name):
        own, expected = copy.deepcopy(served), served(ones)
        publisher.update(make())
        assert torch.equal(own(ones), expected) and not torch.equal(served(ones), expected)


def test_an_attached_module_goes_to_a_spawned_process(name):
    # It has a process of its own, since other tests change how this one sends tensors.
    source = """
        import copy, torch, cushare.torch
        served, spawn = torch.nn.Linear(2, 2), torch.multiprocessing.get_context("spawn")
        with cushare.torch.publish(served, sys.argv[1]), cushare.torch.attach(served, sys.argv[1]):
            child = spawn.Process(target=copy.deepcopy, args=([served, served.state_dict()],))
            child.start(), child.join()
        print(child.exitcode)
    """
    assert run(*program(source), name) == "0\n"
