"""What one call asks for, and the name that only calls for the very same weights have."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from cushare._context import context_for
from cushare.torch._pretrained.plain import UnshareableError, class_name, encode

_OLDEST_RELEASE = 5
# These say how to fetch the files or what to report, and so change no weight.
_FETCHING = ("cache_dir", "force_download", "local_files_only", "proxies", "token")
_NO_EFFECT = (
    *_FETCHING,
    *("use_auth_token", "output_loading_info", "tqdm_class", "low_cpu_mem_usage", "device_map"),
)
# Giving one of these values is the same as leaving the option out.
_DEFAULTS = {
    "attn_implementation": (None,),
    "config": (None,),
    "dtype": (None, "auto"),
    "revision": (None, "main"),
    "subfolder": (None, ""),
    "trust_remote_code": (None, False),
    "variant": (None,),
}
# These give layers or a placement that only Transformers' own loading can make.
_UNSHAREABLE = (
    *("quantization_config", "load_in_4bit", "load_in_8bit", "gguf_file", "use_kernels"),
    *("kernel_config", "max_memory", "tp_plan", "tp_size", "device_mesh", "distributed_config"),
)
_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")
# A tokenizer's files are left out, since it may fetch them into the same folder at any time.
_MODEL_FILE = re.compile(
    r"(generation_|adapter_)?config\.json|.*\.(index(\..+)?\.json|safetensors|bin|py)"
)
_PATH_OF_WEIGHTS = re.compile(rb'"([^"/]*/[^"]*\.(?:safetensors|bin|index\.json))"')
# The name shows simple options, so that people can tell the resident copies apart.
_SHOWN_TYPES, _LONGEST_LABEL = (int, float, str, torch.dtype), 120

Files = dict[str, list[int]]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _is_default(option: str, value: Any) -> bool:
    return isinstance(value, str | bool | None) and value in _DEFAULTS.get(option, ())


def _state_of(path: str | Path) -> list[int]:
    """What changes whenever the file is written or replaced."""
    try:
        facts = os.stat(path)
    except OSError:
        return []
    return [facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


def _named_below(folder: Path, file: Path) -> list[Path]:
    """The weights that a config.json or an index names in the folders below the model's."""
    text = file.read_bytes() if file.is_file() else b""
    names = set(_PATH_OF_WEIGHTS.findall(text)) if b"/" in text else ()
    return [folder / os.fsdecode(name) for name in names]


def _model_files(folder: Path) -> list[Path]:
    files = [folder / name for name in os.listdir(folder) if _MODEL_FILE.fullmatch(name)]
    files += _named_below(folder, folder / "config.json")
    indexes = [file for file in files if ".index." in file.name]
    return files + [shard for index in indexes for shard in _named_below(folder, index)]


def _source_files(model_class: type) -> list[Path]:
    """The files of the program's own model classes, whose constructors compute buffers."""
    files = []
    for kind in model_class.__mro__:
        if kind.__module__.partition(".")[0] not in ("transformers", "torch", "builtins"):
            file = getattr(sys.modules.get(kind.__module__), "__file__", None)
            if file is None:
                raise UnshareableError(f"{kind.__name__} is defined in no file")
            files.append(Path(file).resolve())
    return files


def _device_for(device_map: Any) -> Any:
    if device_map is None:
        device_map = torch.get_default_device()
    elif isinstance(device_map, str) and device_map in _STRATEGIES:
        device_map = dict(enumerate(range(torch.cuda.device_count()))) or "cpu"
    places = device_map.values() if isinstance(device_map, dict) else [device_map]
    try:
        devices = {
            torch.device("cuda", p) if isinstance(p, int) else torch.device(p) for p in places
        }
    except (RuntimeError, TypeError):
        devices = set()
    if len(devices) != 1 or next(iter(devices)).type not in ("cpu", "cuda"):
        raise UnshareableError("its device_map is not one GPU or the CPU")
    return devices.pop()


class Request:
    def __init__(self, model_class: Any, name_or_path: Any, options: dict[str, Any]) -> None:
        # The models of earlier releases keep tensors that are neither parameters nor buffers.
        if int(transformers.__version__.partition(".")[0]) < _OLDEST_RELEASE:
            raise UnshareableError(f"sharing needs Transformers {_OLDEST_RELEASE} or later")
        for option in _UNSHAREABLE:
            if options.get(option):
                raise UnshareableError(f"it has the option {option}")
        if not isinstance(name_or_path, str | os.PathLike):
            raise UnshareableError("it has no name or path")
        self.model_class, self.options = model_class, dict(options)
        self.name_or_path = os.fspath(name_or_path)
        self.context = context_for(_device_for(options.get("device_map")))
        self.may_be_offloaded = options.get("device_map") in _STRATEGIES
        if (dtype := self.options.pop("torch_dtype", None)) and not options.get("dtype"):
            self.options["dtype"] = dtype

        self.folder = self.find_folder(self.name_or_path)
        self._folders, self._others = [self.folder], _source_files(model_class)
        if isinstance(config := options.get("config"), str | os.PathLike):
            if os.path.isfile(config):
                self._others.append(Path(config).resolve())
            else:
                self._folders.append(self.find_folder(os.fspath(config)))
        self.prefix = self._prefix()
        """Starts the name, whatever the files hold."""

    def find_folder(self, name_or_path: str, **fetching: Any) -> Path:
        """As in Transformers, this asks the hub for its newest revision, unless told not to."""
        subfolder = self.options.get("subfolder") or ""
        if os.path.isdir(name_or_path):
            folder = Path(name_or_path, subfolder)
        else:
            given = {k: v for k, v in self.options.items() if k in (*_FETCHING, "revision")}
            try:
                config = transformers.utils.cached_file(
                    name_or_path, "config.json", subfolder=subfolder, **given | fetching
                )
            except (OSError, ValueError):
                config = None
            folder = Path(config).parent if config else Path(name_or_path)
        if not folder.is_dir():
            raise UnshareableError("it is neither a folder nor a repository with a config.json")
        return folder.resolve()

    def _prefix(self) -> str:
        options = {
            key: value
            for key, value in sorted(self.options.items())
            if key not in _NO_EFFECT and not _is_default(key, value)
        }
        if isinstance(dtype := options.get("dtype"), str):
            options["dtype"] = getattr(torch, dtype, dtype)
        # A link or a hub's name may later lead to newer files, which then replace the older ones.
        given = Path(os.path.abspath(self.name_or_path))
        if os.path.isdir(self.name_or_path):
            place = str(given.parent.resolve() / given.name)
        else:
            place = re.sub(r"snapshots.[0-9a-f]{40}", "", str(self.folder))
        identity = [
            *(class_name(self.model_class), place, options, self._others),
            *(self.context.device_uuid, torch.get_default_dtype()),
            *(transformers.__version__, str(torch.__version__)),
        ]
        shown = [f"{k}={v}" for k, v in options.items() if isinstance(v, _SHOWN_TYPES)]
        label = re.sub(r"[^\w.,=-]", "_", ",".join([given.name, *shown]), flags=re.A)
        return f"pretrained/{label[:_LONGEST_LABEL]}/{_digest(encode(identity))}"

    def files(self) -> Files:
        """The state of each file that the weights come from."""
        paths = [file for folder in self._folders for file in _model_files(folder)] + self._others
        return {str(path): _state_of(path) for path in sorted(paths)}

    def name(self, files: Files) -> str:
        return f"{self.prefix}/{_digest(files)}"
