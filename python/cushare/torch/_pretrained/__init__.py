"""Transformers' from_pretrained(), with one resident copy of the weights for every process."""

import os
import warnings
from typing import Any

from cushare.torch._pretrained.plain import UnshareableError
from cushare.torch._trial import FallbackWarning


def _is_of_transformers(model_class: Any) -> bool:
    names = {kind.__name__ for kind in getattr(model_class, "__mro__", ())}
    return bool(names & {"PreTrainedModel", "_BaseAutoModelClass"})


def from_pretrained(model_class: Any, name_or_path: str | os.PathLike[str], **options: Any) -> Any:
    """Gives what `model_class.from_pretrained(name_or_path, **options)` does, on shared weights.

    The first call loads the model and leaves it resident, under a name that starts with
    "pretrained/". Later calls with the same files and options, in any process, attach to that. A
    weight that this process writes is first copied, and is its own from then on. A model that
    cannot be shared, such as a quantised one, is loaded by Transformers alone, with a
    FallbackWarning that says why.
    """
    if not _is_of_transformers(model_class):
        raise TypeError(
            f"{model_class!r} is not one of Transformers' model classes, such as AutoModel; share "
            "other modules with publish() and attach()"
        )
    # Transformers is optional, and this module imports it.
    from cushare.torch._pretrained.resident import attach_resident

    try:
        return attach_resident(model_class, name_or_path, options)
    except UnshareableError as error:
        reason = str(error)
    model = model_class.from_pretrained(name_or_path, **options)
    warnings.warn(
        f"this process has its own copy of {name_or_path}, since {reason}",
        FallbackWarning,
        stacklevel=2,
    )
    return model
