"""What guarded tensors and attached modules need from torch.compile. PyTorch has public names for
some of it, but those import the compiler, which takes seconds."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import torch

TracedCall: TypeAlias = tuple[Any, Sequence[Any], Mapping[str, Any]]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_frames: Any = torch._C._dynamo.eval_frame

is_being_traced = torch.compiler.is_dynamo_compiling


def not_compiled_alone(function: _Function) -> _Function:
    """Compiled callers inline the function, but no compilation starts at it."""
    if hasattr(_frames, "skip_code"):
        _frames.skip_code(function.__code__)
    else:
        strategy = _frames._FrameExecStrategy(
            _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
        )
        _frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def breaks_graph(reason: str) -> Callable[[_Function], _Function]:
    """The function runs eagerly, while what it calls can be compiled."""

    def mark(function: _Function) -> _Function:
        vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)
        return not_compiled_alone(function)

    return mark


@not_compiled_alone
def call_eagerly(function: Callable[..., Any], *args: Any) -> Any:
    """Nothing that the function calls is compiled."""
    previous = _frames.set_eval_frame(None)
    try:
        return function(*args)
    finally:
        _frames.set_eval_frame(previous)


@not_compiled_alone
def is_compiler_on() -> bool:
    """Whether this runs inside a compiled call, between its graphs."""
    previous = _frames.set_eval_frame(None)
    _frames.set_eval_frame(previous)
    return previous is not None


@functools.cache
def allow_tracing(subclass: type) -> None:
    """Before 2.8, the compiler traces only the tensor subclasses that it was told of. It also takes
    one that is a parameter for a plain Parameter, and then finds no __torch_function__ to call."""
    if torch.__version__ < "2.8":
        importlib.import_module("torch._dynamo.config").traceable_tensor_subclasses.add(subclass)
        dispatch: Any = importlib.import_module("torch._dynamo.variables.torch_function")
        type_of = dispatch._get_subclass_type
        dispatch._get_subclass_type = lambda variable: (
            subclass if (kind := type_of(variable)) is torch.nn.Parameter else kind
        )


def function_of(node: Any) -> Any:
    """What a graph's node calls, as __torch_function__ would be told."""
    if node.op == "call_method":
        return getattr(torch.Tensor, node.target, None)
    if getattr(node.target, "__module__", "") == "_operator":
        return getattr(torch.Tensor, f"__{node.target.__name__}__", None)
    return node.target


def _calls_in(graph: Any) -> Iterator[TracedCall]:
    for node in graph.nodes:
        if callable(function := function_of(node)):
            args, kwargs = torch.fx.node.map_arg(
                (node.args, node.kwargs), lambda source: source.meta.get("example_value")
            )
            if inspect.isfunction(function):
                kwargs = dict(zip(function.__code__.co_varnames, args, strict=False)) | dict(kwargs)
            yield function, args, kwargs


def current_tracer() -> Any:
    """The compiler's tracer if the compiler is the caller, or else None."""
    compiler = sys.modules.get("torch._dynamo.symbolic_convert")
    return compiler and getattr(getattr(compiler, "tls", None), "current_tx", None)


def trace_again() -> NoReturn:
    """From the check of a graph whose inputs have changed class, on which its guards depend."""
    current_tracer().speculation_log.entries.clear()
    raise importlib.import_module("torch._dynamo.exc").RestartAnalysis


def check_next_graph(
    seen: list[Any], base: type, check: Callable[[Iterable[TracedCall], list[Any]], None]
) -> None:
    """If this thread is compiling, has `check` called once the graph is finished.

    It gets the graph's calls, on fake tensors, and a (real, fake) pair for each input of class
    `base`. `seen` holds the tensors of that class that the compiler is examining now.
    """
    if not (tracer := current_tracer()):
        return
    # Newer releases make a graph's first run in a mode that fails on any unlisted subclass.
    wrappers: Any = importlib.import_module("torch._functorch._aot_autograd.runtime_wrappers")
    for subclass in map(type, seen):
        if subclass not in getattr(wrappers, "HANDLED_TYPES", (subclass,)):
            wrappers.HANDLED_TYPES = (*wrappers.HANDLED_TYPES, subclass)
    output = tracer.output

    def finish(module: Any) -> None:
        inputs = [(each.example, each.fake_tensor) for each in output.graphargs]
        check(_calls_in(module.graph), [pair for pair in inputs if isinstance(pair[0], base)])

    if not hasattr(output, "_cushare_is_checked"):
        output._cushare_is_checked = True
        output.add_graph_finalizer(finish)
