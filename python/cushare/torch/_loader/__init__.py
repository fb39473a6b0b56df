"""A DataLoader whose workers collate into memory that the GPU reads directly."""

from typing import Any, TypeVar

import torch

from cushare._context import Device
from cushare.torch import _internals
from cushare.torch._loader.delivery import check_device
from cushare.torch._loader.in_process import InProcessIterator
from cushare.torch._loader.iterator import WorkersIterator

_Sample_co = TypeVar("_Sample_co", covariant=True)


class DataLoader(torch.utils.data.DataLoader[_Sample_co]):  # type: ignore[misc]
    """Takes the arguments of torch.utils.data.DataLoader, and gives the same batches, on `device`.

    "auto" is the current GPU, or the CPU if there is none.
    """

    def __init__(
        self,
        dataset: torch.utils.data.Dataset[_Sample_co],
        *args: Any,
        device: Device = "auto",
        **options: Any,
    ) -> None:
        _internals.check()
        check_device(device)
        self._cushare_device = device
        # Lightning remakes a loader from its attributes. A subclass may have its own `device`.
        self.__dict__.setdefault("device", device)
        super().__init__(dataset, *args, **options)

    def _get_iterator(self) -> Any:
        self.check_worker_number_rationality()
        return WorkersIterator(self) if self.num_workers else InProcessIterator(self)

    def __iter__(self) -> Any:
        # Persistent workers that were interrupted or killed are started again.
        if self._iterator is not None and self._iterator.has_failed:  # type: ignore[has-type]
            self._iterator = None
        return super().__iter__()
