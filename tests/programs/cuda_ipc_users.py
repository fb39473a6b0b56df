"""Programs that know nothing of cushare: cuda_ipc_users.py LIBRARY give|take.

The giver prints a line and waits for the end of its input. The taker reads that line, and prints
"right" if it finds the numbers.
"""

import pickle
import sys

COUNT = 6 << 20


def tell(value):
    print(pickle.dumps(value).hex(), flush=True)
    sys.stdin.read()


def give_cupy():
    import cupy

    cupy.cuda.set_allocator(None)
    numbers = cupy.arange(COUNT)
    event = cupy.cuda.Event(disable_timing=True, interprocess=True)
    event.record()
    runtime = cupy.cuda.runtime
    tell((runtime.ipcGetMemHandle(numbers.data.ptr), runtime.ipcGetEventHandle(event.ptr)))


def take_cupy(handles):
    import cupy

    runtime = cupy.cuda.runtime
    address = runtime.ipcOpenMemHandle(handles[0])
    runtime.streamWaitEvent(0, runtime.ipcOpenEventHandle(handles[1]))
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 8 * COUNT, None), 0)
    return cupy.ndarray(COUNT, "int64", memory).get()


def give_numba():
    import numpy
    from numba import cuda

    numbers = cuda.to_device(numpy.arange(-5, COUNT))
    tell(numbers[5:].get_ipc_handle())


def take_numba(handle):
    from numba import cuda

    with handle as numbers:
        copy = numbers.copy_to_host()
    cuda.close()
    return copy


def give_torch():
    import torch
    from torch.multiprocessing.reductions import reduce_tensor

    numbers = torch.arange(COUNT, device="cuda")
    tell(reduce_tensor(numbers))


def take_torch(reduced):
    rebuild, fields = reduced
    return rebuild(*fields).cpu().numpy()


def give_legacy():
    """Exports a tensor as vLLM and LMCache do. On expandable segments it spans several mappings."""
    import torch
    from cuda.bindings import driver

    before = torch.zeros(3 << 20, device="cuda")
    numbers = torch.arange(COUNT, device=before.device)
    torch.cuda.synchronize()
    _, base, _ = driver.cuMemGetAddressRange(numbers.data_ptr())
    error, handle = driver.cuIpcGetMemHandle(base)
    assert not error, error
    tell((bytes(handle.reserved), numbers.data_ptr() - int(base)))


def take_legacy(given):
    import cupy

    address = cupy.cuda.runtime.ipcOpenMemHandle(given[0]) + given[1]
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 8 * COUNT, None), 0)
    return cupy.ndarray(COUNT, "int64", memory).get()


if __name__ == "__main__":
    library, role = sys.argv[1:]
    if role == "give":
        globals()[f"give_{library}"]()
    else:
        import numpy

        found = globals()[f"take_{library}"](pickle.loads(bytes.fromhex(input())))
        print("right" if numpy.array_equal(found, numpy.arange(COUNT)) else "WRONG")
