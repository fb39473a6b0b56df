"""Finds a model among the resident ones, or has Transformers load it there, once."""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from cushare._buffer import Buffer, remove_buffer
from cushare._context import Transports, list_names
from cushare._errors import NameInUseError, NotFoundError, NoTransportError, OutOfMemoryError
from cushare.torch._copy_on_write import share_into
from cushare.torch._pretrained import blueprint as blueprints
from cushare.torch._pretrained.plain import UnshareableError
from cushare.torch._pretrained.request import Files, Request
from cushare.torch._publish import publish_with_facts
from cushare.torch._weights import slots_of

_BLUEPRINT_KEY = "cushare.blueprint"
_POLL_SECONDS = 0.02
_CHECK_SECONDS = _ANSWER_SECONDS = 2.0

# Transformers changes the process's default dtype while it builds a model.
_building = threading.RLock()


def _forget_lock() -> None:
    global _building
    _building = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_lock)


def _names() -> list[str]:
    """Those whose owners answer, which a stopped process does not."""
    return [entry["name"] for entry in list_names(_ANSWER_SECONDS)["entries"]]


def _take(lock: Buffer, name: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(NameInUseError):
            lock.share(name)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _only_loader(request: Request) -> Iterator[None]:
    """A name serves as the lock, since it has one owner and ends with that owner's process. A load
    may take any time, but one whose process is stopped is not waited for."""
    name = f"{request.prefix}.loading"
    with Buffer(1, device="host") as lock:
        while not _take(lock, name, _CHECK_SECONDS):
            if name not in _names():
                _take(lock, name, 0)
                break
        yield


def _load_on_cpu(request: Request) -> tuple[Any, dict[str, Any]]:
    """The GPU then never holds two copies, and the caller's random numbers are left for build()."""
    if (request.folder / "adapter_config.json").exists():
        raise UnshareableError("it has an adapter; save the merged model")
    config = request.folder / "config.json"
    if config.exists() and b'"quant_method"' in config.read_bytes():
        raise UnshareableError("it is quantised")
    options = request.options | {"output_loading_info": True, "device_map": None}
    with torch.random.fork_rng([]), torch.device("cpu"):
        load = request.model_class.from_pretrained
        try:
            model, info = load(request.name_or_path, **options)
        except (AttributeError, TypeError) as error:
            if load.__module__.startswith("transformers."):
                raise
            raise UnshareableError(
                "its own from_pretrained() fails on output_loading_info"
            ) from error
        return model, blueprints.record(model, info, request)


def _remove_earlier(request: Request, name: str) -> None:
    """Frees what was loaded from these files before they changed. Its users keep their memory."""
    for other in _names():
        if other.startswith(f"{request.prefix}/") and not other.startswith(name):
            with contextlib.suppress(NotFoundError):
                remove_buffer(other)


def _make_resident(request: Request, before: Files, transports: Transports) -> Files:
    with _building:
        model, blueprint = _load_on_cpu(request)
    # Transformers may have fetched the weights only now, so there may be more files than before.
    files = request.files()
    _remove_earlier(request, request.name(files))
    new_keys = set(blueprint["new_keys"])
    tensors = {k: getattr(*slot) for k, slot in slots_of(model).items() if k not in new_keys}
    if not tensors:
        raise UnshareableError("its files have none of its weights")

    def check_unchanged() -> None:
        """Transformers only maps the files, so their bytes are read while they are published."""
        folder = request.find_folder(
            request.name_or_path, local_files_only=True, force_download=False
        )
        is_new = request.options.get("force_download") or before.items() <= files.items()
        if not is_new or files != request.files() or folder != request.folder:
            raise UnshareableError("its files changed while they were read")

    name = _name_on(request, files, transports)
    # Another process may have loaded it while this one was stopped.
    with contextlib.suppress(NotFoundError), Buffer.open(name, 0, hold_only=True):
        return files
    try:
        publish_with_facts(
            tensors,
            name,
            {_BLUEPRINT_KEY: json.dumps(blueprint)},
            durable=True,
            device=request.context,
            transports=transports,
            check=check_unchanged,
        ).close()
    except NameInUseError:
        pass
    except OutOfMemoryError as error:
        if request.may_be_offloaded:
            raise UnshareableError("it does not fit on one GPU") from error
        raise
    return files


def _name_on(request: Request, files: Files, transports: Transports) -> str:
    return request.name(files) + (f".{transports}" if transports else "")


def _open(request: Request, files: Files, transports: Transports) -> tuple[Buffer, str]:
    name = _name_on(request, files, transports)
    return Buffer.open(name, 0, read_only=True, device=request.context), name


def _find(request: Request, files: Files) -> tuple[Buffer, str] | None:
    for transports in () if request.options.get("force_download") else (None, "staged"):
        with contextlib.suppress(NotFoundError, NoTransportError):
            return _open(request, files, transports)
    return None


def _find_or_load(request: Request) -> tuple[Buffer, str]:
    if found := _find(request, request.files()):
        return found
    with _only_loader(request):
        files = request.files()
        if found := _find(request, files):
            return found
        if request.options.get("force_download") or request.name(files) not in _names():
            files = _make_resident(request, files, None)
            with contextlib.suppress(NoTransportError):
                return _open(request, files, None)
            remove_buffer(request.name(files))
        # Where a GPU's memory can be exported but not imported, the host keeps a copy to upload.
        return _open(request, _make_resident(request, files, "staged"), "staged")


def attach_resident(model_class: Any, name_or_path: Any, options: dict[str, Any]) -> Any:
    request = Request(model_class, name_or_path, options)
    buffer, name = _find_or_load(request)
    try:
        blueprint = json.loads(json.loads(buffer.metadata)[_BLUEPRINT_KEY])
        where = request.context.device
        with _building, torch.inference_mode(False):
            model = blueprints.build(blueprint, request, "cpu" if where == "host" else where)
        share_into(model.eval(), buffer, name)
    except BaseException:
        buffer.close()
        raise
    if blueprint["new_keys"]:
        transformers.logging.get_logger("transformers.modeling_utils").warning(
            "%s lacks these weights, which are newly initialised and need training: %s",
            request.name_or_path,
            ", ".join(blueprint["new_keys"]),
        )
    if options.get("output_loading_info"):
        return model, blueprints.loading_info(blueprint, request)
    return model
