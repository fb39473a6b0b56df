"""Modules whose weights are in `mapped` memory compute on device copies, with the same results."""

import contextlib
import copy
import gc
import pickle
import sys
import threading
import warnings

import pytest
from support import PATIENCE, exports_fail, interrupt_at
from support_torch import DEVICE, HAS_GPU, filled, needs_gpu, spawn, synchronize, torch

# isort: split
import cushare.torch
from cushare.torch._staging import copies, plans, prefetch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

pytestmark = [
    pytest.mark.skipif(HAS_GPU and not exports_fail(), reason="needs exports that fail"),
    pytest.mark.filterwarnings("ignore::cushare.torch.FallbackWarning"),
]
PRODUCTS = ("mm", "addmm", "bmm", "convolution", "linear", "matmul", "rnn", "attention", "encoder")


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    cushare.torch.install()
    # Small models then have several groups too.
    monkeypatch.setattr(plans, "_FIRST_GROUP_BYTES", 256)
    monkeypatch.setattr(plans, "_LARGEST_GROUP_BYTES", 4096)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    yield
    assert torch.overrides._get_current_function_mode() is None


def is_mapped(tensor):
    return bool(copies.area_of(tensor))


class Products(TorchDispatchMode):
    """Counts the matrix products, and those that read `mapped` memory."""

    all = over_the_bus = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(word in function.__name__.split(".")[0].split("_") for word in PRODUCTS):
            self.all += 1
            leaves = torch.utils._pytree.tree_leaves(args)
            self.over_the_bus += any(is_mapped(each) and each.ndim > 1 for each in leaves)
        return function(*args, **(kwargs or {}))


def pair(make):
    torch.manual_seed(0)
    own = make().to(DEVICE)
    shared = cushare.torch.share(copy.deepcopy(own).to(DEVICE))
    assert all(map(is_mapped, shared.parameters()))
    return own, shared


class Tied(nn.Module):
    """It uses its child's weight itself, and a slice of its own."""

    def __init__(self):
        super().__init__()
        self.embedding, self.experts = (
            nn.Embedding(50, 16),
            nn.Parameter(torch.randn(3, 16, 16) / 16),
        )

    def forward(self, tokens):
        hidden = torch.einsum(
            "bti,io->bto", self.embedding(tokens) @ self.experts[1], self.experts[2]
        )
        return nn.functional.linear(hidden, self.embedding.weight)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(16, 16, 2, bidirectional=True), nn.GRUCell(32, 16)

    def forward(self, steps):
        state = None
        for step in self.lstm(steps)[0]:
            state = self.cell(step, state)
        return state


class Checkpointed(nn.Sequential):
    def forward(self, values):
        return checkpoint(super().forward, values, use_reentrant=False)


def perceptron(kind=nn.Sequential):
    return kind(*(each for _ in range(4) for each in (nn.Linear(16, 16), nn.Tanh())))


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ConvTranspose2d(8, 4, 3))


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True), 2)


def pretrained(name, **options):
    transformers = pytest.importorskip("transformers", reason="needs Transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        name, bos_token_id=0, eos_token_id=1, **sizes, **options
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def floats(*shape):
    return lambda: torch.randn(shape, device=DEVICE)


def tokens():
    return torch.randint(50, (2, 6), device=DEVICE)


SMALL = {"intermediate_size": 32, "num_key_value_heads": 2}
MODELS = {
    "perceptron": (perceptron, floats(5, 16)),
    "checkpointed": (lambda: perceptron(Checkpointed), floats(5, 16)),
    "convolutions": (convolutions, floats(2, 3, 8, 8)),
    "channels last": (
        lambda: convolutions().to(memory_format=torch.channels_last),
        floats(2, 3, 8, 8),
    ),
    "encoder": (encoder, floats(2, 6, 16)),
    "tied": (Tied, tokens),
    "recurrent": (Recurrent, floats(4, 2, 16)),
    "GPT-2": (lambda: pretrained("gpt2"), tokens),
    "Llama": (lambda: pretrained("llama", **SMALL), tokens),
    "Mixtral": (lambda: pretrained("mixtral", num_local_experts=4, **SMALL), tokens),
}


def output_of(model, values):
    torch.manual_seed(1)
    result = model(values)
    return getattr(result, "logits", result)


def step(model, values, call=None):
    """Gives the output, the gradients, and the state after a step."""
    model.zero_grad()
    output = output_of(model if call is None else call, values)
    output.float().square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.data.sub_(parameter.grad, alpha=0.1)
    return output, [each.grad for each in model.parameters()], model.state_dict()


@pytest.mark.parametrize("name", MODELS)
def test_inference_is_equal_and_sees_each_change(name):
    make, values = MODELS[name]
    own, shared = (each.eval() for each in pair(make))
    for mode in [torch.inference_mode] * 2 + [torch.no_grad, torch.enable_grad, torch.no_grad]:
        with mode(), warnings.catch_warnings():
            warnings.filterwarnings("error", "RNN module weights")
            assert torch.equal(output_of(shared, inputs := values()), output_of(own, inputs))
        for parameter in (*own.parameters(), *shared.parameters()):
            parameter.data.mul_(0.9)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("autocast", [False, True])
def test_training_is_equal(name, autocast):
    if autocast and name == "recurrent" and not HAS_GPU:
        pytest.skip("not every CPU has an LSTM for bfloat16")
    make, values = MODELS[name]
    own, shared = pair(make)

    def under_autocast(model):
        return torch.autocast(DEVICE, torch.bfloat16, autocast)(lambda inputs: model(inputs))

    for _ in range(3):
        inputs = values()
        ours, theirs = (step(each, inputs, under_autocast(each)) for each in (shared, own))
        torch.testing.assert_close(ours, theirs)
    assert all(map(is_mapped, shared.parameters()))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("trains", [False, True])
def test_no_product_reads_over_the_bus(name, trains):
    make, values = MODELS[name]
    _, shared = pair(make)
    with Products() as products:
        output = output_of(shared.train(trains), values())
        if trains and name != "checkpointed":
            output.sum().backward()
    assert products.all
    assert not products.over_the_bus


def test_a_plain_function_needs_the_clone_that_the_warning_names():
    weight = cushare.torch.share(torch.ones(4, 4, device=DEVICE))
    with Products() as products:
        assert torch.equal(weight @ weight, weight.clone() @ weight.clone())
    assert (products.all, products.over_the_bus) == (2, 1)


@pytest.fixture
def fetches(monkeypatch):
    """Whether each fetch was made ahead of its layer."""
    made, start = [], copies.Fetch.start

    def noting(self, stream):
        made.append(prefetch.state.under_way is self)
        start(self, stream)

    monkeypatch.setattr(copies.Fetch, "start", noting)
    return made


@pytest.mark.parametrize("name", ["perceptron", "encoder", "GPT-2"])
def test_from_its_second_call_a_model_fetches_ahead(name, fetches):
    make, values = MODELS[name]
    shared = pair(make)[1].eval()
    with torch.no_grad():
        shared(values())
        assert not any(fetches)
        fetches.clear()
        shared(values())
    assert fetches[0] is False
    assert set(fetches[1:]) == {True}


def test_padding_is_as_the_fused_kernel_leaves_it():
    own, shared = (each.eval() for each in pair(encoder))
    inputs = floats(2, 6, 16)()
    mask = torch.arange(6, device=DEVICE) >= torch.tensor([[6], [3]], device=DEVICE)
    for _ in range(2):
        with torch.no_grad():
            ours, theirs = (each(inputs, src_key_padding_mask=mask) for each in (shared, own))
        assert torch.equal(ours, theirs)
        for each in own, shared:
            each.layers[1].self_attn.register_forward_hook(lambda *_: None)


class Clamping(nn.Linear):
    def forward(self, values):
        self.weight.data.mul_(0.5)
        self.calls = getattr(self, "calls", 0) + 1
        return super().forward(values)


class Meddling(nn.Sequential):
    def forward(self, values):
        for layer in self:
            values = layer(values)
            self[-2].weight.data.add_(0.01)
        return values


def with_a_meddling_hook():
    model = perceptron()
    model[0].register_forward_hook(
        lambda layer, *_: layer.later[0].weight.data.add_(0.01) is None or None
    )
    model[0].later = [model[2]]
    return model


def with_a_meddling_function():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0).eval()

    class Activation:
        def __call__(self, values):
            self.later.weight.data.mul_(0.5)
            return values.relu()

    layer.activation, layer.activation_relu_or_gelu = Activation(), 0
    layer.activation.later = layer.linear2
    return layer


def renormalised():
    model = nn.Sequential(
        nn.Linear(16, 16), Argmax(), nn.Embedding(16, 16, max_norm=1), nn.Linear(16, 16)
    )
    model[3].weight = model[2].weight
    return model


class Argmax(nn.Module):
    # It passes for a library's own layer, so that the prefetch goes on.
    __module__ = "torch.nn.modules.argmax"

    def forward(self, values):
        return values.argmax(-1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(16, 16), Clamping(16, 16), nn.Linear(16, 16)),
        lambda: perceptron(Meddling),
        with_a_meddling_hook,
        with_a_meddling_function,
        renormalised,
    ],
    ids=["its own layer", "its parent", "a hook", "a function", "max_norm"],
)
def test_a_weight_that_is_changed_during_the_call_is_changed_for_good(make):
    own, shared = pair(make)
    for _ in range(4):
        with torch.no_grad():
            assert torch.equal(shared(inputs := floats(5, 16)()), own(inputs))
            for parameter in (*own.parameters(), *shared.parameters()):
                parameter.mul_(2)
    torch.testing.assert_close(shared.state_dict(), own.state_dict(), rtol=0, atol=0)


def test_a_weight_that_is_replaced_or_viewed_anew_is_seen():
    own, shared = pair(perceptron)
    inputs = floats(5, 16)()

    def transpose(model):
        model[2].weight.data = model[2].weight.data.t()

    def replace(model):
        model[4].weight = nn.Parameter(torch.eye(16, device=DEVICE))

    def swap(model):
        model[0], model[6] = model[6], model[0]

    for change in transpose, replace, swap, lambda model: model.double().float():
        for _ in range(3):
            with torch.no_grad():
                assert torch.equal(shared(inputs), own(inputs))
        change(own), change(shared)
    assert torch.equal(shared(inputs), own(inputs))


@needs_gpu
def test_no_copy_is_kept_between_calls():
    shared = pair(perceptron)[1]
    inputs = floats(5, 16)()
    inputs @ inputs.t(), shared(inputs)
    gc.collect()
    before = torch.cuda.memory_allocated()
    for _ in range(3):
        with torch.no_grad():
            shared(inputs)
        assert torch.cuda.memory_allocated() == before


def test_many_calls_before_one_backward_keep_one_copy():
    own, shared = pair(perceptron)
    inputs, kept = floats(5, 16)().requires_grad_(), []
    for model in own, shared:
        losses = []
        for _ in range(20):
            losses.append(model(inputs).sum())
            kept.append(len(copies._saved))
        sum(losses).backward()
    assert 0 < kept[22] == kept[-1]
    assert not copies._saved
    torch.testing.assert_close(shared[0].weight.grad, own[0].weight.grad)


class Product(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(16, 16))

    def forward(self, values):
        return values @ self.weight


def test_a_saved_copy_is_not_refilled_from_a_later_tensor_at_its_address():
    own, shared = pair(Product)
    for model in own, shared:
        losses = []
        for value in range(4):
            inputs = torch.full((5, 16), float(value), device=DEVICE)
            losses.append(model(cushare.torch.share(inputs) if model is shared else inputs).sum())
            del inputs
            synchronize()
        sum(losses).backward()
    assert torch.equal(shared.weight.grad, own.weight.grad)


def test_it_still_copies_pickles_scripts_and_transforms():
    own, shared = pair(perceptron)
    inputs = floats(5, 16)()
    expected = own(inputs)
    for _ in range(2):
        assert torch.equal(shared(inputs), expected)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(shared, inputs), torch.jit.script(shared)
    others = copy.deepcopy(shared), pickle.loads(pickle.dumps(shared)), torch.vmap(shared)
    for other in (*traced, *others, torch.fx.symbolic_trace(shared)):
        torch.testing.assert_close(other(inputs), expected)
    ours, theirs = (torch.func.jacrev(each)(inputs) for each in (shared, own))
    torch.testing.assert_close(ours, theirs)


def test_autograd_objects_to_a_change_before_the_backward_pass_as_it_always_does():
    for model in pair(perceptron) * 2:
        losses = [model(floats(5, 16)()).sum() for _ in range(2)]
        with torch.no_grad():
            # No gradient needs the first layer's weight.
            model[0].weight.add_(1)
            losses[0].backward()
            model[2].weight.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            losses[1].backward()


def test_a_second_derivative_is_equal():
    own, shared = pair(perceptron)
    inputs = floats(5, 16)().requires_grad_()
    for model in own, shared, own, shared:
        [slope] = torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)
        slope.square().sum().backward()
    torch.testing.assert_close(shared[2].weight.grad, own[2].weight.grad)


@pytest.mark.parametrize("name", ["perceptron", "tied", "checkpointed", "recurrent", "encoder"])
@pytest.mark.parametrize("way", ["module", "function", "in place", "child"])
def test_compiled_code_gets_copies_too(name, way):
    from torch._dynamo.backends.debugging import aot_eager

    if not torch._dynamo.is_dynamo_supported():
        pytest.skip("this PyTorch cannot compile on this Python")
    graphs = []

    def backend(module, examples):
        graphs.append("".join(each.code for each in module.modules() if hasattr(each, "code")))
        return aot_eager(module, examples)

    torch.compiler.reset()
    make, values = MODELS[name]
    own, shared = pair(make)
    options = {"backend": backend, "fullgraph": name != "recurrent"}
    call = {
        "module": lambda: torch.compile(shared, **options),
        "function": lambda: torch.compile(lambda inputs: shared(inputs), **options),
        "in place": lambda: shared.compile(**options) or shared,
        "child": lambda: nn.Sequential(torch.compile(shared, **options)),
    }[way]()
    for _ in range(3):
        torch.testing.assert_close(step(shared, inputs := values(), call), step(own, inputs))
    assert len(graphs) <= 2
    assert not graphs or name == "recurrent" or "device_copy" in graphs[0]


def test_a_model_that_was_compiled_before_it_moved_is_compiled_again():
    if not torch._dynamo.is_dynamo_supported():
        pytest.skip("this PyTorch cannot compile on this Python")
    own, _ = pair(perceptron)
    graphs, inputs = [], floats(5, 16)()
    compiled = torch.compile(own, backend=lambda module, _: graphs.append(module.code) or module)
    expected = compiled(inputs)
    cushare.torch.share(own)
    assert torch.equal(compiled(inputs), expected)
    assert ["device_copy" in each for each in graphs] == [False, True]


@needs_gpu
def test_inductor_and_a_graph_see_each_change():
    own, shared = pair(perceptron)
    inputs, graph, compiled = floats(5, 16)(), torch.cuda.CUDAGraph(), torch.compile(shared)
    with torch.no_grad():
        shared(inputs)
        with torch.cuda.graph(graph):
            captured = shared(inputs)
        for _ in range(2):
            for parameter in (*own.parameters(), *shared.parameters()):
                parameter.data.mul_(0.9)
            graph.replay()
            torch.testing.assert_close([captured, compiled(inputs)], [own(inputs)] * 2)


@needs_gpu
def test_a_model_made_in_the_pool_gets_copies():
    with cushare.torch.pool():
        model = perceptron().cuda()
    with Products() as products:
        model(floats(5, 16)())
    assert is_mapped(model[0].weight)
    assert (products.all, products.over_the_bus) == (4, 0)


def test_threads_share_a_model():
    own, shared = (each.eval() for each in pair(encoder))
    inputs, results = floats(2, 6, 16)(), []
    synchronize()

    @torch.no_grad()
    def call():
        with torch.cuda.stream(torch.cuda.Stream()) if HAS_GPU else contextlib.nullcontext():
            results.extend(torch.equal(shared(inputs), own(inputs)) for _ in range(30))

    threads = [threading.Thread(target=call) for _ in range(3)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert results == [True] * 90


@pytest.mark.parametrize("name", ["perceptron", "encoder"])
def test_ctrl_c_at_any_place_leaves_the_model_right(name):
    make, values = MODELS[name]
    own, shared = (each.eval() for each in pair(make))
    inputs = values()
    with torch.no_grad():
        for place in range(0, 100_000, 5):
            try:
                interrupt_at(place)
                shared(inputs)
                sys.setprofile(None)
                break
            except KeyboardInterrupt:
                for parameter in (*own.parameters(), *shared.parameters()):
                    parameter.data.add_(0.001)
                assert torch.equal(shared(inputs), own(inputs))
                assert torch.overrides._get_current_function_mode() is None
    assert place > 100


def serve(connection):
    model = connection.recv()
    while (inputs := connection.recv()) is not None:
        with torch.no_grad(), Products() as products:
            output = model(torch.tensor(inputs, device=DEVICE)).tolist()
            model[0].bias += 1
        synchronize()
        connection.send((output, products.over_the_bus))


def test_a_receiver_gets_copies_and_both_see_each_others_changes():
    ours, theirs = spawn.Pipe()
    (process := spawn.Process(target=serve, args=(theirs,), daemon=True)).start()
    model, inputs = perceptron().to(DEVICE), floats(5, 16)()
    ours.send(model)
    for _ in range(3):
        with torch.no_grad():
            model[2].weight.data.mul_(0.9)
            expected = model(inputs).tolist()
        ours.send(inputs.tolist())
        assert ours.poll(PATIENCE)
        assert ours.recv() == (expected, 0)
    ours.send(None)
    process.join()
    assert all(map(is_mapped, model.parameters()))


def send_in_four_ways(connection):
    kept, twice, viewed = (filled(1 << 19, value) for value in (1, 2, 3))
    changed = filled(1 << 19, 0)
    for tensor in kept, twice, twice, viewed, changed:
        connection.send(tensor)
    view = viewed[1:]
    changed.fill_(4)
    synchronize()
    del tensor, twice, viewed, changed
    connection.send("dropped")
    connection.recv_bytes()
    kept += 10
    view += 10
    synchronize()
    connection.send("changed")
    connection.recv()


def test_a_tensor_that_nobody_else_holds_lands_in_device_memory():
    ours, theirs = spawn.Pipe()
    (process := spawn.Process(target=send_in_four_ways, args=(theirs,), daemon=True)).start()
    messages = [ours.recv_bytes() for _ in range(6)]
    kept, first, second, viewed, changed = map(pickle.loads, messages[:5])
    assert [is_mapped(each) for each in (kept, first, viewed, changed)] == [True] * 3 + [False]
    ours.send_bytes(b"")
    assert ours.recv() == "changed"
    first += 10
    assert [each[-1].item() for each in (kept, second, viewed, changed)] == [11, 12, 13, 4]
    ours.send(None)
    process.join()


def put_twice(queue):
    tensor = filled(1 << 19, 5)
    queue.put(tensor), queue.put(tensor)


def test_so_does_one_whose_sender_has_ended():
    queue = spawn.SimpleQueue()
    (process := spawn.Process(target=put_twice, args=(queue,))).start()
    process.join()
    first, second = queue.get(), queue.get()
    first += 1
    assert not is_mapped(first)
    assert second[-1].item() == 6
