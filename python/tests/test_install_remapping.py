"""install() never takes new memory at an old address for the old."""

import ctypes
import pickle
import sys

import pytest
from support import PATIENCE, eventually
from support_torch import MOVES, block_count, needs_gpu, spawn, torch

# isort: split
import cushare.torch
from torch.multiprocessing import reductions

pytestmark = [needs_gpu, pytest.mark.skipif(MOVES, reason="nothing is shared in place here")]

PIECE, PIECES = 2 << 20, 3
kept = []


@pytest.fixture(scope="module")
def there():
    cushare.torch.install()
    with spawn.Pool(1) as pool:
        yield lambda function, *args: pool.apply_async(function, args).get(PATIENCE)


def values(tensor):
    return tensor.unique().tolist()


def test_a_tensor_in_the_place_of_a_freed_one(there):
    """With expandable segments, its neighbours keep its first and last pieces mapped."""

    def filled(mib, value):
        return torch.full((mib << 20,), value, dtype=torch.uint8, device="cuda")

    before, tensor, after = filled(7, 0), filled(100, 0), filled(7, 0)
    for value in range(1, 9):
        del tensor
        eventually(lambda: block_count() == 0)
        torch.cuda.empty_cache()
        tensor = filled(100, value)
        assert there(values, tensor) == [value]
    assert values(before) == values(after) == [0]


class Remappable:
    """Memory whose pieces can be replaced under a tensor, as a model server's sleep mode does."""

    def __init__(self):
        torch.zeros(1, device="cuda")
        self._driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
        self._call("cuMemAddressReserve", ctypes.byref(address), PIECES * PIECE, 0, 0, 0)
        self._address = address.value
        for index in range(PIECES):
            self._map(index)
        self.__cuda_array_interface__ = {
            "shape": (PIECES * PIECE,),
            "typestr": "|u1",
            "data": (self._address, False),
            "version": 2,
        }

    def _call(self, name, *arguments):
        wide = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
        assert getattr(self._driver, name)(*wide) == 0

    def _map(self, index):
        pinned, descriptor, on_device, read_write = 1, 1, 1, 3
        location = on_device, torch.cuda.current_device()
        properties = (ctypes.c_int * 8)(pinned, descriptor, *location)
        access = (ctypes.c_int * 3)(*location, read_write)
        address, allocation = self._address + index * PIECE, ctypes.c_uint64()
        self._call("cuMemCreate", ctypes.byref(allocation), PIECE, properties, 0)
        self._call("cuMemMap", address, PIECE, 0, allocation, 0)
        self._call("cuMemRelease", allocation)
        self._call("cuMemSetAccess", address, PIECE, access, 1)

    def replace(self, index):
        torch.cuda.synchronize()
        self._call("cuMemUnmap", self._address + index * PIECE, PIECE)
        self._map(index)


def keep(tensor):
    kept.append(tensor)
    return values(tensor)


def keep_rebuilt(pickled):
    rebuild, arguments = pickle.loads(pickled)
    return keep(rebuild(*arguments))


def load_and_drop(pickled):
    rebuild, arguments = pickle.loads(pickled)
    rebuild(*arguments)


def drop_kept():
    kept.clear()


@pytest.mark.skipif(sys.platform != "linux", reason="asks the driver for descriptors")
@pytest.mark.parametrize("way", ["pool", "second opening"])
def test_new_memory_under_a_tensor_that_the_receiver_still_has(there, way):
    memory = Remappable()
    tensor = torch.as_tensor(memory, device="cuda")
    for value in range(PIECES + 1):
        if value:
            memory.replace(value - 1)
        tensor.fill_(value)
        if way == "pool":
            assert there(keep, tensor) == [value]
        else:
            pickled = pickle.dumps(reductions.reduce_tensor(tensor))
            load_and_drop(pickled)
            assert there(keep_rebuilt, pickled) == [value]
    there(drop_kept)
