"""Finds the published key for each of a model's, where wrappers or conventions make them differ."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

_PARALLEL = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
_COMPILED = re.compile(r"(?<![^.])_orig_mod\.")
# Endings that older checkpoints have, and what Transformers and PyTorch call them now.
_RENAMED = {
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}
_OLD_ENDING = re.compile(rf"(?<![^.])({'|'.join(map(re.escape, _RENAMED))})$")


@dataclass
class Match:
    keys: dict[str, str]
    """The published key for each of the model's that has one."""
    prefix: str = ""
    """For a base model, what its keys start with in a larger model that was published."""

    def is_of_head(self, published_key: str) -> bool:
        return not _usual(published_key).removeprefix("module.").startswith(self.prefix)


def _wrapped_name(module: Any) -> str | None:
    """The name of the one child of torch.compile()'s or DataParallel's wrapper."""
    if isinstance(module, _PARALLEL):
        return "module"
    return "_orig_mod" if "_orig_mod" in module._modules else None


def unwrapped(module: Any) -> Any:
    while isinstance(module, torch.nn.Module) and (name := _wrapped_name(module)):
        module = module._modules[name]
    return module


def plain_keys(module: Any, keys: Iterable[str]) -> dict[str, str]:
    """Gives each of the module's keys as it would be without any wrappers."""

    def plain(key: str) -> str:
        *path, attribute = key.split(".")
        owner, kept = module, []
        for name in path:
            kept += [name] * (name != _wrapped_name(owner))
            owner = owner._modules[name]
        return ".".join([*kept, attribute])

    return {key: plain(key) if "_orig_mod." in key or "module." in key else key for key in keys}


def _usual(key: str) -> str:
    return _OLD_ENDING.sub(lambda found: _RENAMED[found[0]], _COMPILED.sub("", key))


def _spellings(keys: Mapping[str, str], prefix: str) -> list[tuple[str, dict[str, str]]]:
    """The ways to read the keys, each with the base model's prefix if it leaves that out. A state
    dict does not say whether "module." came from DataParallel, so both readings are tried."""
    ways = [("", {key: _usual(plain) for key, plain in keys.items()})]
    if all(usual.startswith("module.") for usual in ways[0][1].values()):
        ways.append(("", {key: usual.removeprefix("module.") for key, usual in ways[0][1].items()}))
    if prefix:
        last = ways[-1][1].items()
        ways.append((prefix, {k: u.removeprefix(prefix) for k, u in last if u.startswith(prefix)}))
    return ways


def match_keys(ours: Mapping[str, str], published: Collection[str], model: Any) -> Match:
    """`ours` gives the plain form of each key. The reading that finds the most keys is taken."""
    best = Match({key: plain for key, plain in ours.items() if plain in published})
    if len(best.keys) in (len(ours), len(published)):
        return best
    base = getattr(unwrapped(model), "base_model_prefix", None)
    prefix = f"{base}." if base and isinstance(base, str) else ""
    our_spellings = _spellings(ours, prefix)
    for their_prefix, theirs in _spellings({key: key for key in published}, prefix):
        by_spelling = {spelling: key for key, spelling in theirs.items()}
        for our_prefix, spellings in our_spellings:
            keys = {key: by_spelling[s] for key, s in spellings.items() if s in by_spelling}
            if not (our_prefix or their_prefix):
                keys |= {key: key for key in ours if key in published}
            if len(keys) > len(best.keys) and not (our_prefix and their_prefix):
                best = Match(keys, their_prefix)
    return best


def is_legacy(module: Any, key: str) -> bool:
    """Whether Transformers lets this model's checkpoints have the key to spare."""
    module = unwrapped(module)
    if not hasattr(module, "_keys_to_ignore_on_load_unexpected"):
        return False
    patterns = module._keys_to_ignore_on_load_unexpected or ()
    return key.endswith("rotary_emb.inv_freq") or any(re.search(p, key) for p in patterns)
