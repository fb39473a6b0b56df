"""What programs do with an attached module gives one whole version, the newest, or an exception."""

import asyncio
import concurrent.futures
import copy
import io
import itertools
import multiprocessing.reduction
import operator
import os
import pickle
import sys
import threading
import warnings

import cushare
import pytest
from support import PATIENCE, finish, interrupt_at, posix_only, program, started

torch = pytest.importorskip("torch", reason="needs PyTorch")
from cushare.torch import MismatchError, _current, _publish, _switch, attach, publish  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Policy(nn.Module):
    """Every element of a version holds one number, which each way to call it gives twice."""

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(2, 1), nn.Linear(2, 1)
        self.register_buffer("shift", torch.zeros(1))

    def forward(self, x):
        return torch.cat([self.body(x), self.head(x) * 2 - self.shift])

    def act(self, x, between=lambda: None):
        first = self.body(x)
        between()
        return torch.cat([first, self.head(x)])

    def stream(self, x):
        yield self.body(x)
        yield self.head(x)


class Pair:
    """A publisher, and a module that is attached to it."""

    def __init__(self, name, where, make=Policy, **options):
        self.name, self.options, self.numbers = name, options, itertools.count(1)
        self.source, self.module = make().to(where), make().to(where)
        self.x = torch.zeros(2, device=where)
        self.start()
        self.weights = attach(self.module, name)

    def fill(self):
        number = next(self.numbers)
        for tensor in self.source.state_dict().values():
            tensor.fill_(number)
        return number

    def start(self):
        number = self.fill()
        self.publisher = publish(self.source, self.name, **self.options)
        return number

    def update(self):
        number = self.fill()
        self.publisher.update(timeout=PATIENCE)
        return number

    def check_follows(self, call=None):
        for _ in range(3):
            number = self.update()
            assert (self.module if call is None else call)(self.x).tolist() == [number] * 2

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.weights.close()
        self.publisher.close()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def where(request):
    return request.param


@pytest.fixture
def pair(name, where):
    with Pair(name, where) as made:
        yield made


@pytest.fixture
def compiled(where):
    if not torch._dynamo.is_dynamo_supported():
        pytest.skip("this PyTorch has no compiler for this Python")
    torch._dynamo.reset()
    graphs = []

    def compile(function, **options):
        backend = torch._dynamo.lookup_backend("inductor" if where == "cuda" else "aot_eager")
        return torch.compile(
            function, backend=lambda *graph: (graphs.append(1), backend(*graph))[1], **options
        )

    compile.graphs = graphs
    return compile


def test_a_method_has_one_version_and_the_next_the_newest(pair):
    assert pair.module.act(pair.x, pair.update).tolist() == [1, 1]
    assert pair.module.act(pair.x).tolist() == [2, 2]
    steps = pair.module.stream(pair.x)
    assert [next(steps).item(), pair.update(), *map(float, steps)] == [2, 3, 2]
    assert pair.module.head(pair.x).item() == 3
    pair.check_follows(pair.module.forward)


class CalledDirectly(Policy):
    __call__ = Policy.act


def test_a_modules_own_call_has_one_version(name):
    with Pair(name, "cpu", CalledDirectly) as pair:
        assert pair.module(pair.x, pair.update).tolist() == [1, 1]
        pair.check_follows()
        assert type(pickle.loads(pickle.dumps(pair.module))) is CalledDirectly


def test_what_was_kept_stays_whole_while_the_publisher_goes_on(pair):
    state, view = pair.module.state_dict(), pair.module.body.weight[0]
    for _ in range(5):
        number = pair.update()
    assert {x for t in (view, *state.values()) for x in t.flatten().tolist()} == {1}
    assert pair.publisher.buffer.info.copies <= 3
    assert pair.module.state_dict()["shift"].item() == view[0].item() == number


@pytest.mark.parametrize("through", [lambda t: t, lambda t: t.data])
def test_backward_has_the_forwards_version_or_refuses(pair, through):
    x = pair.x.requires_grad_()
    first, second = ((through(pair.module.body.weight) * x).sum() for _ in range(2))
    pair.update()
    pair.update()
    first.backward()
    assert x.grad.tolist() == [1, 1]
    pair.module(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.backward()


def in_place(module, compile):
    module.forward = compile(module.forward, fullgraph=True)
    return module


def one_layer(module, compile):
    layer = compile(module.body)
    return lambda x: layer(x).repeat(2)


COMPILATIONS = {
    "module": lambda module, compile: compile(module, fullgraph=True),
    "method": lambda module, compile: compile(module.act, fullgraph=True),
    "forward": in_place,
    "caller": lambda module, compile: compile(lambda x: module(x * 2) * 1),
    "one layer": one_layer,
}


@pytest.mark.parametrize("how", COMPILATIONS)
def test_compiled_code_follows(pair, compiled, how):
    call = COMPILATIONS[how](pair.module, compiled)
    pair.check_follows(call)
    count = len(compiled.graphs)
    pair.check_follows(call)
    assert len(compiled.graphs) == count > 0


def test_a_caller_compiles_whole_inside_a_block(pair, compiled):
    call = compiled(lambda x: pair.module(x) * 1, fullgraph=True)
    for _ in range(3):
        number = pair.update()
        with pair.weights.current():
            assert call(pair.x).tolist() == [number] * 2
    assert len(compiled.graphs) == 1
    with pytest.raises(Exception, match=r"disable|_call_outermost"):
        call(pair.x)


def step(module, **options):
    module.requires_grad_(True)
    module(torch.ones_like(module.body.weight[0])).sum().backward()
    torch.optim.Adam(module.parameters(), **options).step()


def merge(module):
    module.body.weight.data += 1


WRITES = {
    "merge": merge,
    "load_state_dict": lambda m: m.load_state_dict(Policy().state_dict()),
    "optimiser": lambda m: step(m, foreach=False),
    "foreach": lambda m: step(m, foreach=True),
    "fused": lambda m: step(m, fused=True),
    "view": lambda m: m.body.weight.T[0].unbind()[0].zero_(),
    "index": lambda m: m.state_dict()["shift"].__setitem__(0, 5),
    "out": lambda m: torch.matmul(m.shift[:, None], m.head.weight, out=m.body.weight),
    "init": lambda m: nn.init.normal_(m.body.weight),
    "wrapped": lambda m: nn.Parameter(m.body.weight, requires_grad=False).mul_(2),
    "same type": lambda m: m.shift.float().contiguous().add_(1),
    "inplace": lambda m: nn.functional.relu(m.shift, inplace=True),
    "max_norm": lambda m: nn.functional.embedding(m.shift.long() * 0, m.body.weight, None, 0.1),
    "operator": lambda m: operator.iadd(m.shift, 1),
    "reshaped": lambda m: m.body.weight.data.reshape(-1).mul_(2),
}


@pytest.mark.parametrize("how", WRITES)
def test_a_write_is_refused(pair, how):
    with pytest.raises(RuntimeError, match="read-only"):
        WRITES[how](pair.module)
    assert pair.module(pair.x).tolist() == [1, 1]
    pair.check_follows()


def test_numpy_gets_a_read_only_array(name):
    with Pair(name, "cpu") as pair, pytest.raises(ValueError, match="read-only"):
        pair.module.shift.numpy()[0] = 5


@pytest.mark.parametrize("how", ["merge", "index", "max_norm", "operator", "reshaped", "inplace"])
def test_a_compiled_write_is_refused(pair, compiled, how):
    with pytest.raises(RuntimeError, match="read-only"):
        compiled(WRITES[how])(pair.module)
    pair.check_follows()


class Tagged(torch.Tensor):
    pass


def test_results_are_plain_or_of_the_inputs_class(pair):
    assert type(pair.module(pair.x).add_(1)) is torch.Tensor
    assert type(pair.module(pair.x.as_subclass(Tagged))) is Tagged
    assert isinstance(pair.module.body.weight, nn.Parameter)
    assert not isinstance(pair.module.shift, nn.Parameter)


def replace_bias(module):
    module.head.bias = nn.Parameter(torch.zeros_like(module.head.bias))


CHANGES = {
    "there and back": lambda m: m.bfloat16().float(),
    "moved": lambda m: (lambda device: m.cpu().to(device))(m.shift.device),
    "share_memory": lambda m: m.share_memory(),
    "data": lambda m: setattr(m.body.bias, "data", m.body.bias.data.clone()),
    "wrapped": lambda m: setattr(m, "head", nn.Sequential(m.head)),
    "parametrised": lambda m: nn.utils.parametrize.register_parametrization(
        m.body, "bias", nn.ReLU(), unsafe=True
    ),
}


@pytest.mark.parametrize("how", CHANGES)
def test_a_changed_module_still_follows(pair, how):
    CHANGES[how](pair.module)
    pair.check_follows()
    with torch.inference_mode():
        pair.check_follows()


@pytest.mark.parametrize(
    "change",
    [
        replace_bias,
        lambda m: setattr(m.body.bias, "data", m.body.bias.data + 7),
        lambda m: setattr(m, "head", copy.deepcopy(m.head)),
        lambda m: m.load_state_dict(Policy().to(m.shift.device).state_dict(), assign=True),
    ],
)
def test_the_programs_own_values_are_neither_overwritten_nor_mixed_in(pair, change):
    change(pair.module)
    before = [tensor.tolist() for tensor in pair.module.head.parameters()]
    pair.update()
    with pytest.raises(cushare.InvalidStateError, match="replaced after attach"):
        pair.module(pair.x)
    assert [tensor.tolist() for tensor in pair.module.head.parameters()] == before


def test_listing_the_tensors_and_publishing_them_take_the_newest(pair, name):
    for listing in (pair.module.parameters, pair.module.buffers):
        number = pair.update()
        assert {tensor.max().item() for tensor in listing()} == {number}
    far = copy.deepcopy(pair.module)
    with publish(pair.module, name + "-relay") as relay, attach(far, relay.name):
        number = pair.update()
        relay.update()
        assert far(pair.x).tolist() == [number] * 2


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_is_recomputed_on_its_own_version_or_refused(pair, use_reentrant):
    def forward():
        x = torch.ones_like(pair.x, requires_grad=True)
        return x, checkpoint(pair.module.body, x, use_reentrant=use_reentrant).sum()

    number = pair.update()
    x, loss = forward()
    pair.update()
    loss.backward()
    assert x.grad.tolist() == [number] * 2
    x, loss = forward()
    pair.update()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        thread.submit(pair.module, pair.x).result()
    with pytest.raises(RuntimeError, match="changed since this forward"):
        loss.backward()


@pytest.mark.parametrize("of_state", [False, True])
def test_a_pickle_has_one_version_whatever_happens_meanwhile(pair, of_state):
    class Slow(pickle.Pickler):
        def persistent_id(self, thing):
            if torch.is_tensor(thing):
                pair.update()
                pair.module(pair.x)

    file = io.BytesIO()
    Slow(file).dump(pair.module.state_dict() if of_state else pair.module)
    loaded = pickle.loads(file.getvalue())
    state = loaded if of_state else loaded.state_dict()
    assert {tensor.max().item() for tensor in state.values()} == {1}


def test_tasks_whose_blocks_overlap_take_turns_or_are_told_to(pair, monkeypatch):
    async def hold(block):
        async with block:
            await asyncio.sleep(0.02)

    async def main():
        first = asyncio.create_task(hold(pair.weights.current()))
        await asyncio.sleep(0)
        number = pair.update()
        async with pair.weights.current() as version:
            assert (first.done(), version) == (True, number)

        first = asyncio.create_task(hold(pair.weights.current()))
        await asyncio.sleep(0)
        pair.update()
        monkeypatch.setattr(_current, "FIRST_WAIT_SECONDS", -1)
        with pytest.raises(cushare.InvalidStateError, match="async with"), pair.weights.current():
            pass

    asyncio.run(main())


def test_a_tensor_that_cannot_follow_is_named(pair):
    del pair.module.head.bias
    pair.update()
    with pytest.raises(cushare.InvalidStateError, match=r"head\.bias"):
        pair.module.body(pair.x)


def test_a_functional_call_keeps_its_own_tensors(pair):
    mine = {"body.bias": torch.full_like(pair.module.shift, 50)}
    number = pair.update()
    assert torch.func.functional_call(pair.module, mine, pair.x).tolist() == [50, number]
    assert pair.module(pair.x).tolist() == [number] * 2


def normalised():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(4, 4))


@pytest.mark.parametrize(
    ("make", "change", "shape"),
    [
        (lambda: nn.LSTM(4, 4, 2), lambda m: None, (3, 1, 4)),
        (lambda: nn.GRU(4, 4), lambda m: m.flatten_parameters(), (3, 1, 4)),
        (lambda: nn.Conv2d(4, 4, 2), lambda m: m.to(memory_format=torch.channels_last), (4, 3, 3)),
        (normalised, lambda m: None, (2, 4)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), lambda m: None, (1, 3, 4)),
    ],
    ids=["lstm", "flattened", "channels_last", "weight_norm", "transformer"],
)
def test_layers_that_rearrange_their_weights_follow(name, where, make, change, shape):
    source, served, x = make().to(where).eval(), make().to(where), torch.randn(shape, device=where)
    with publish(source, name) as publisher, attach(served, name), torch.no_grad():
        change(served)
        for _ in range(3):
            for parameter in source.parameters():
                parameter.normal_()
            publisher.update()
            torch.testing.assert_close(served(x)[0], source(x)[0], atol=0.02, rtol=0.02)


@needs_gpu
def test_a_module_stays_on_its_device(name):
    for learner, actor in (("cuda", "cpu"), ("cpu", "cuda")):
        with Pair(name + actor, learner) as pair:
            module, pair.x = Policy().to(actor), pair.x.to(actor)
            with attach(module, pair.name):
                pair.check_follows(module)
                pair.x = pair.x.to(learner)
                pair.check_follows(module.to(learner))


def saved(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def sent(module):
    if module.shift.is_cuda:
        pytest.skip("PyTorch cannot open its own process's CUDA handle")
    return pickle.loads(multiprocessing.reduction.ForkingPickler.dumps(module))


def scripted(module):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(copy.deepcopy(module))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved, sent, scripted])
def test_a_copy_is_the_programs_own(pair, duplicate):
    pair.update()
    own = duplicate(pair.module)
    pair.check_follows()
    pair.weights.close()
    assert own(pair.x).tolist() == [2, 2]
    own.body.bias.data.add_(1)
    assert own(pair.x).tolist() == [3, 2]


def test_a_saved_state_dict_loads_anywhere(pair):
    file = io.BytesIO()
    torch.save(pair.module.state_dict(), file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True)["shift"].item() == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "export",
    [
        lambda module, x: torch.jit.trace(module, x),
        lambda module, x: torch.jit.script(module),
        lambda module, x: torch.export.export(module, (x,), strict=False),
    ],
    ids=["trace", "script", "export"],
)
def test_an_export_is_refused_with_its_remedy(pair, export):
    with pytest.raises(cushare.InvalidStateError, match="deepcopy"):
        export(pair.module, pair.x)
    pair.check_follows()


@posix_only
def test_a_forked_child_follows(name):
    script = f"""
    import os, torch, cushare.torch
    source, served = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    source.bias.data.fill_(1)
    publisher = cushare.torch.publish(source, {name!r})
    weights = cushare.torch.attach(served, {name!r})
    view, (readable, writable) = served.bias[:1], os.pipe()
    if os.fork() == 0:
        print(view.item())
        os.write(writable, b"x")
        with weights.current(2, {PATIENCE}):
            print(served(torch.zeros(1)).item(), view.item())
        os._exit(0)
    os.close(writable)
    os.read(readable, 1)
    source.bias.data.fill_(2)
    publisher.update()
    print(os.wait()[1], served(torch.zeros(1)).item())
    """
    with started(*program(script), env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}) as process:
        assert finish(process)[0] == "1.0\n2.0 2.0\n0 2.0\n"


def test_a_restarted_publisher_is_followed(pair):
    view = pair.module.body.weight[0]
    for _ in range(2):
        last = pair.update()
        pair.publisher.close()
        assert pair.module(pair.x).tolist() == pair.module(pair.x).tolist() == [last] * 2
        with pytest.raises(cushare.EndOfStreamError), pair.weights.current(99, PATIENCE):
            pass
        first = pair.start()
        assert pair.module(pair.x).tolist() == view.tolist() == [first] * 2
        assert pair.weights.version == 1
        pair.check_follows()
    shared = cushare._native.buffer_memory(pair.weights.buffer._handle, None).as_bytes()
    assert 0 <= view.data_ptr() - torch.from_dlpack(shared).data_ptr() < shared.shape[0]


def test_a_restart_with_other_weights_is_refused(pair):
    pair.publisher.close()
    with publish(nn.Linear(1, 1), pair.name), pytest.raises(MismatchError, match="no longer"):
        pair.module(pair.x)
    pair.start()
    pair.check_follows()


def test_an_evicted_module_says_so_and_recovers(pair):
    def evict():
        pair.publisher.buffer.evict(pair.publisher.buffer.holders[0])

    with pytest.raises(cushare.EvictedError):
        pair.module.act(pair.x, evict)
    pair.check_follows()


def test_what_is_left_out_is_reported(name):
    state = Policy().state_dict()
    shift = state.pop("shift")
    with publish(state | {"spare": shift}, name), publish({"shift": shift + 3}, name + "+"):
        module = Policy()
        with attach(module, name, strict=False) as weights:
            assert (weights.missing_keys, weights.unexpected_keys) == (["shift"], ["spare"])
            with attach(module, name + "+", strict=False):
                assert module(torch.zeros(2))[1] == state["head.bias"] * 2 - 3
        with pytest.raises(MismatchError, match="nothing would be attached"):
            attach(nn.ModuleDict({"policy": Policy()}), name, strict=False)


def test_a_module_can_be_attached_again(pair):
    with attach(pair.module, pair.name):
        pair.check_follows()
    with pytest.raises(cushare.ClosedError):
        pair.module.shift.sum()
    with attach(pair.module, pair.name):
        pair.check_follows(pair.module.act)


def test_calls_on_many_threads_are_whole_and_new(pair):
    newest, is_over = [1], threading.Event()

    def serve():
        while not is_over.is_set():
            least = newest[0]
            first, second = pair.module.act(pair.x, os.getcwd).tolist()
            assert first == second >= least
            assert len(set(pair.module.body.weight.flatten().tolist())) == 1

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        served = [pool.submit(serve) for _ in range(3)]
        try:
            for _ in range(30):
                newest[0] = pair.update()
                assert pair.module(pair.x).tolist() == newest * 2
        finally:
            is_over.set()
        for future in served:
            future.result()


def test_a_method_may_wait_for_threads_that_call_the_module(pair, monkeypatch):
    monkeypatch.setattr(_switch, "FIRST_WAIT_SECONDS", 1e6)
    pair.check_follows()

    def delegate():
        pair.update()
        assert pool.submit(pair.module, pair.x).result(PATIENCE).tolist() == [4, 4]

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pair.module.act(pair.x, delegate).tolist() == [4, 4]
    pair.check_follows()


def test_an_idle_module_is_named_when_the_copies_run_out(name, monkeypatch):
    monkeypatch.setattr(_publish, "_WAIT_SECONDS", 0.01)
    with Pair(name, "cpu", max_copies=2) as pair:
        pair.update()
        with pytest.raises(cushare.TimedOutError, match=f"process {os.getpid()} .* has version 1"):
            pair.publisher.update()
        assert pair.module(pair.x).tolist() == [2, 2]
        pair.check_follows()


def test_a_wait_for_a_version_ends_in_time(pair):
    with pytest.raises(cushare.TimedOutError), pair.weights.current(2, 0.01):
        pass
    with (
        pair.weights.current(),
        pytest.raises(cushare.InvalidStateError, match="outer"),
        pair.weights.current(2),
    ):
        pass
    pair.check_follows()


def interrupted(count, work):
    """False if the work has fewer places for an interrupt."""
    places = interrupt_at(count)
    try:
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(places) > count


def test_ctrl_c_in_an_update_leaves_a_whole_version(pair):
    for count in itertools.count(0, 7):
        before, number = pair.module.shift.item(), pair.fill()
        was_interrupted = interrupted(count, pair.publisher.update)
        assert pair.module(pair.x).tolist() in ([before] * 2, [number] * 2)
        number = pair.update()
        assert pair.module(pair.x).tolist() == [number] * 2
        if not was_interrupted:
            break


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("event", ["update", "restart"])
def test_ctrl_c_anywhere_leaves_it_usable(pair, event):
    def work():
        with pair.weights.current():
            pair.module(pair.x)

    pair.module.head.double().float()
    for count in itertools.count():
        if event == "restart":
            pair.publisher.close()
        number = pair.start() if event == "restart" else pair.update()
        was_interrupted = interrupted(count, work)
        assert pair.module.body.bias.item() == pair.module.head.bias.item()
        assert pair.module(pair.x).tolist() == [number] * 2
        assert torch.is_grad_enabled()
        if not was_interrupted:
            break
    assert count > 50


@needs_gpu
@pytest.mark.parametrize("change", [lambda m: None, lambda m: m.double().float()])
def test_work_that_is_queued_on_any_stream_keeps_its_version(name, change):
    with Pair(name, "cuda") as pair:
        change(pair.module)
        for _ in range(3):
            number = pair.update()
            with torch.cuda.stream(torch.cuda.Stream()), pair.weights.current():
                torch.cuda._sleep(300_000_000)
                scores = pair.module(pair.x)
            pair.check_follows()
            torch.cuda.synchronize()
            assert scores.tolist() == [number] * 2


@needs_gpu
def test_a_captured_graph_reads_each_new_version(name):
    with Pair(name, "cuda") as pair:
        graph = torch.cuda.CUDAGraph()
        pair.module.head.double().float()
        pair.module(pair.x)
        pair.update()
        with torch.cuda.graph(graph):
            scores = pair.module(pair.x)

        def replay(_):
            with pair.weights.current():
                graph.replay()
            return scores

        pair.check_follows(replay)
        pair.publisher.close()
        pair.start()
        with pytest.raises(cushare.InvalidStateError, match="capture again"):
            replay(None)


@needs_gpu
def test_the_compilers_own_cuda_graphs_follow(name):
    torch._dynamo.reset()
    with Pair(name, "cuda") as pair:
        call = torch.compile(pair.module, mode="reduce-overhead", fullgraph=True)
        pair.check_follows(call)
        pair.check_follows(call)
        pair.publisher.close()
        pair.start()
        pair.check_follows(call)


@needs_gpu
def test_no_use_ends_another_threads_capture(name):
    graph, total = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    is_capturing, is_over = threading.Event(), threading.Event()

    def capture():
        with torch.cuda.graph(graph):
            total.add_(1)
            is_capturing.set()
            is_over.wait(PATIENCE)
            total.add_(1)

    with Pair(name, "cuda") as pair, concurrent.futures.ThreadPoolExecutor(1) as pool:
        other = Policy().cuda()
        pair.module.head.double().float()
        pair.check_follows()
        captured = pool.submit(capture)
        assert is_capturing.wait(PATIENCE)
        try:
            for restarts in (False, True):
                if restarts:
                    pair.publisher.close()
                number = pair.start() if restarts else pair.update()
                with pair.weights.current():
                    pass
            attach(other, name).close()
        finally:
            is_over.set()
        captured.result()
        graph.replay()
        assert total.item() == 2
        assert pair.module(pair.x).tolist() == [number] * 2
