"""Puts a model's weights under a name, and makes new versions of them."""

import contextlib
import json
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from cushare import _native
from cushare._array_copies import Piece, dense_strides
from cushare._buffer import OVERWRITE, READ, WRITE, Buffer, abandoned, close_abandoned
from cushare._context import HOST, Device, Transports, context_for
from cushare._endpoint import Closeable
from cushare._errors import InvalidArgumentError, NotFoundError
from cushare._names import free_name, note_owner
from cushare._structure import labels_for
from cushare.torch._current import newest_of
from cushare.torch._keys import is_legacy, match_keys, plain_keys
from cushare.torch._layout import identity, lay_out
from cushare.torch._read_only import switch_of
from cushare.torch._weights import (
    STAMP_KEY,
    compare,
    compare_stamps,
    copy_into,
    have_same_bytes,
    is_state,
    refuse,
    slots_of,
    tensors_in,
)

_MOST_COPIES = 64
_WAIT_SECONDS = 10.0
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def _plain_slots(source: Any) -> dict[str, tuple[Any, str]]:
    """A module's slots by the keys that it would have without its wrappers."""
    slots = slots_of(source) if isinstance(source, torch.nn.Module) else {}
    return {plain: slots[key] for key, plain in plain_keys(source, slots).items()}


def _optional_keys(source: Any) -> set[str]:
    """Those of the non-persistent buffers, which a file or a state dict lacks."""
    return {key for key, slot in _plain_slots(source).items() if not is_state(*slot)}


def _tensors_of(source: Any) -> dict[str, Any]:
    if isinstance(source, torch.nn.Module):
        source = {key: getattr(*slot) for key, slot in _plain_slots(source).items()}
    if not isinstance(source, Mapping):
        raise TypeError(f"weights are a module or a state dict, not a {type(source).__name__}")
    for key, tensor in source.items():
        if not isinstance(key, str) or not _is_plain(tensor):
            raise TypeError(
                f"{key!r} is a {type(tensor).__name__}; publish plain tensors, under strings"
            )
        if (
            tensor.layout is not torch.strided
            or tensor.is_quantized
            or tensor.is_nested
            or tensor.is_meta
        ):
            raise InvalidArgumentError(
                f"{key!r} has no dense data to publish; materialise it first"
            )
    return dict(source)


def _one_version_of(source: Any) -> contextlib.AbstractContextManager[Any]:
    """A source that is itself attached must have one version for the whole copy."""
    switch = switch_of(next(iter(source.values()), None)) if isinstance(source, Mapping) else None
    switch = switch or getattr(getattr(source, "state_dict", None), "_switch", None)
    return newest_of(switch)


def _is_plain(tensor: Any) -> bool:
    """Whether it is a tensor with data of its own, which a wrapper such as a DTensor lacks."""
    return type(tensor) in _PLAIN_TYPES or (
        torch.is_tensor(tensor) and not hasattr(tensor, "__tensor_flatten__")
    )


class _Target:
    """The facts of a published tensor, which every update needs, and which are slow to ask for."""

    def __init__(self, tensor: Any) -> None:
        self._address, self._nbytes = tensor.data_ptr(), tensor.nbytes
        is_dense = tensor.is_cuda and dense_strides(tensor.shape, tensor.stride(), 1) is not None
        self._layout = (tensor.get_device(), tensor.stride(), False, False) if is_dense else None

    def piece_from(self, source: Any) -> Piece | None:
        """A copy of bytes that does what copy_() does, for a source of this shape and type."""
        if type(source) not in _PLAIN_TYPES:
            return None
        layout = source.get_device(), source.stride(), source.is_conj(), source.is_neg()
        return (self._address, source.data_ptr(), self._nbytes) if layout == self._layout else None


def _keep_serving(name: str, buffer: Buffer) -> None:
    """A program that never updates need not keep its Publisher, so the name outlives that."""
    if not buffer._handle.closed:
        abandoned[name] = buffer


class Publisher(Closeable):
    """The one writer of a name's weights. See publish()."""

    def __init__(self, buffer: Buffer, name: str, source: Any) -> None:
        self.buffer = buffer
        """For its `info`, `connection`, `holders` and `evict()`."""
        self.name = name
        self._source = source
        # Tensors that were made in inference mode could not be written by a later update().
        with torch.inference_mode(False):
            self._published = tensors_in(buffer, name)
        keys = self._published_keys(_tensors_of(source), source)
        self._optional = {keys[key] for key in _optional_keys(source) if key in keys}
        self._targets = {id(tensor): _Target(tensor) for tensor in self._published.values()}

    @property
    def version(self) -> int:
        return self.buffer.info.version

    def update(
        self, source: Any = None, timeout: float | None = None, *, partial: bool = False
    ) -> int:
        """Copies the weights into the next version, and gives its number once readers can have it.

        `source` defaults to what was published. With `partial`, the keys that it lacks keep their
        values. It waits for readers only when all `max_copies` are in use. An idle one keeps its
        copy for good, so after `timeout`, by default 10 seconds, an error names them.
        """
        source = self._source if source is None else source
        with _one_version_of(source):
            return self._update(source, timeout, partial)

    def _published_keys(self, tensors: dict[str, Any], source: Any) -> dict[str, str]:
        model = source if isinstance(source, torch.nn.Module) else self._source
        return match_keys({key: key for key in tensors}, self._published, model).keys

    def _respelled(self, tensors: dict[str, Any], source: Any) -> dict[str, Any]:
        """The tensors under their published keys, less those that a file had no need to store."""
        keys, optional = self._published_keys(tensors, source), _optional_keys(source)
        stored = {identity(tensors[key]) for key in keys}
        return {
            keys.get(key, key): tensor
            for key, tensor in tensors.items()
            if key in keys or not (key in optional or identity(tensor) in stored)
        }

    def _update(self, source: Any, timeout: float | None, partial: bool) -> int:
        tensors = _tensors_of(source)
        if tensors.keys() - self._published.keys():
            tensors = self._respelled(tensors, source)
        differences = [*compare(tensors, self._published)]
        differences += [
            f"{key!r} was not published" for key in tensors if key not in self._published
        ]
        sources: dict[int, tuple[str, Any]] = {}
        for key, tensor in tensors.items() if not differences else ():
            first, other = sources.setdefault(id(self._published[key]), (key, tensor))
            if first != key and not (
                identity(tensor) == identity(other) or have_same_bytes(tensor, other)
            ):
                differences.append(f"{first!r} and {key!r} were published tied, and now differ")
        missing = [key for key, to in self._published.items() if id(to) not in sources]
        if not partial and not differences:
            required = (
                key
                for key in missing
                if key not in self._optional and not is_legacy(self._source, key)
            )
            differences += [f"{key!r} is missing (partial=True would keep it)" for key in required]
        refuse(self.name, differences)

        access = WRITE if missing else OVERWRITE
        timeout = _WAIT_SECONDS if timeout is None else timeout
        version: int = self.buffer._handle.relaxed(self._write, sources.values(), access, timeout)
        return version

    def _write(self, sources: Iterable[tuple[str, Any]], access: int, timeout: float) -> int:
        ordinal = self.buffer.context._ordinal
        stream = None if ordinal == HOST else torch.cuda.current_stream(ordinal)
        with torch.no_grad(), self.buffer._hold(access, 0, timeout, None):
            pieces: list[Piece] = []
            for key, tensor in sources:
                to = self._published[key]
                if piece := self._targets[id(to)].piece_from(tensor):
                    pieces.append(piece)
                else:
                    copy_into(to, tensor)
            if stream:
                _native.copy(self.buffer.context._handle, pieces, stream.cuda_stream, False)
        version = self.version
        # A read waits until the version is complete, which is when other readers can have it too.
        with self.buffer._hold(READ, version, None, stream):
            return version

    def close(self) -> None:
        """Attached modules keep the last version. A durable name stays, for the next publisher."""
        self._published = {}
        self.buffer.close()


def publish(
    source: Any,
    name: str,
    *,
    durable: bool = False,
    stamp: str | None = None,
    max_copies: int = _MOST_COPIES,
    device: Device | None = None,
    transports: Transports = None,
    replace: bool = False,
) -> Publisher:
    """Copies a module's parameters and buffers, or a state dict, into shared memory under `name`.

    A `durable` name outlives this process. If it is there already with no writer, this takes it
    over and makes its next version. `stamp` is any text, such as a quantisation's settings, which
    attach() must match. `device` defaults to the tensors' own.

    If the Publisher is dropped unclosed, the name lasts until this process ends, publishes it again
    or calls remove_buffer(). `replace` first closes whatever has the name in this process.
    """
    return publish_with_facts(
        source,
        name,
        {} if stamp is None else {STAMP_KEY: stamp},
        durable=durable,
        max_copies=max_copies,
        device=device,
        transports=transports,
        replace=replace,
    )


def publish_with_facts(
    source: Any,
    name: str,
    facts: dict[str, str],
    *,
    durable: bool,
    max_copies: int = _MOST_COPIES,
    device: Device | None,
    transports: Transports,
    replace: bool = False,
    check: Callable[[], None] = lambda: None,
) -> Publisher:
    """`facts` go in the metadata. `check` may raise, after the copy and before a name is taken."""
    tensors = _tensors_of(source)
    if max_copies < 2:
        raise InvalidArgumentError("max_copies must be at least 2: one to read, and one to write")
    if device is None:
        device = next((t.get_device() for t in tensors.values() if t.is_cuda), "host")
    close_abandoned(name)
    if replace:
        free_name(context_for(device), name)
    buffer = None
    if durable:
        with contextlib.suppress(NotFoundError):
            buffer = Buffer.open(name, 0, take_over=True, device=device, transports=transports)
    is_new = buffer is None
    if buffer is None:
        places, indices, nbytes = lay_out(tensors)
        buffer = Buffer.__new__(Buffer)
        buffer._configure(device=device, transports=transports)
        outline = ["dict", [*indices.items()]]
        labels = labels_for(outline, [], len(places), json.dumps({"format": "pt"} | facts).encode())
        buffer._create(places, labels, False, max_copies, durable, nbytes)
    try:
        refuse(name, [*compare_stamps(facts.get(STAMP_KEY), buffer)])
        publisher = Publisher(buffer, name, source)
        publisher.update()
        check()
        if is_new:
            buffer.share(name, replace=replace)
    except BaseException:
        buffer.close()
        raise
    note_owner(buffer, name)
    if not durable:
        weakref.finalize(publisher, _keep_serving, name, buffer)
    return publisher
