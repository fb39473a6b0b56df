"""What becomes of a DataLoader, its workers and its memory when something goes wrong."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from support import (
    eventually,
    interrupt_at,
    posix_only,
    program,
    run,
    shared_host_bytes,
    simulated,
    started,
)
from support_loader import needs_real_tensors, on_each_device, torch

# isort: split
import cushare
from cushare.torch import DataLoader

pytestmark = [needs_real_tensors, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
MIB = 1 << 20
METHOD = "spawn" if sys.platform == "win32" else "fork"


def workers():
    return [child for child in multiprocessing.active_children() if child not in others]


others = []


@pytest.fixture(autouse=True)
def no_worker_is_left():
    """The collector is off, since a cycle must not be what keeps a worker."""
    others[:] = multiprocessing.active_children()
    gc.disable()
    yield
    gc.enable()
    gc.collect()
    assert not workers()


class Failing(torch.utils.data.Dataset):
    """Samples of 1 MiB, of which the fourth goes wrong in the way that is named."""

    def __init__(self, how=None, count=8):
        self.how, self.count = how, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        class LocalError(Exception):
            pass

        match self.how if index == 3 else None:
            case "raises":
                return {}["the missing key"]
            case "raises a local class":
                raise LocalError("the local text")
            case "cannot be pickled":
                return threading.Lock()
            case "exits":
                os._exit(3)
            case "cannot exit":
                threading.Thread(target=time.sleep, args=(600,)).start()
                sys.exit()
            case "is killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "is slow":
                time.sleep(1.5)
            case "hangs":
                time.sleep(600)
        return torch.full((MIB // 4,), float(index))


def loader(dataset, **options):
    options = {"batch_size": None, "num_workers": 2, "device": "cpu"} | options
    return DataLoader(dataset, multiprocessing_context=METHOD, **options)


def numbers(batches):
    return [int(batch.unique()) for batch in batches]


@pytest.mark.parametrize(
    ("how", "kind", "text"),
    [
        ("raises", KeyError, r"(?s)worker process 1.*in __getitem__.*the missing key"),
        pytest.param("raises a local class", RuntimeError, "the local text", marks=posix_only),
        pytest.param("cannot be pickled", TypeError, "(?s)sending a batch.*lock", marks=posix_only),
    ],
)
@on_each_device
def test_a_workers_exception_comes_in_its_turn_and_the_rest_follow(how, kind, text, device):
    batches = iter(loader(Failing(how), device=device))
    assert numbers(next(batches) for _ in range(3)) == [0, 1, 2]
    with pytest.raises(kind, match=text):
        next(batches)
    assert numbers(batches) == [4, 5, 6, 7]
    assert not workers()


@posix_only
def test_an_exception_that_leaves_the_loop_ends_the_workers():
    try:
        list(loader(Failing("raises")))
    except KeyError:
        assert workers()
    assert not workers()


@pytest.mark.parametrize(
    ("how", "text"),
    [
        ("exits", "exited with status 3"),
        pytest.param("is killed", "was killed", marks=posix_only),
        pytest.param("cannot exit", "has stopped working", marks=posix_only),
    ],
)
@on_each_device
def test_a_workers_death_is_named_and_ends_the_others(how, text, device):
    batches = iter(loader(Failing(how), device=device))
    with pytest.raises(cushare.PeerLostError, match=rf"worker 1 \(process \d+\) {text}"):
        list(batches)
    assert not workers()
    with pytest.raises(cushare.InvalidStateError, match="iterate over the DataLoader again"):
        next(batches)


def test_a_forbidden_transport_is_named(monkeypatch):
    monkeypatch.setenv("CUSHARE_TRANSPORT", "mapped")
    with pytest.raises(cushare.NoTransportError, match="add ',host'"):
        iter(loader(Failing()))


class DiesWhenUnpickled(Failing):
    def __reduce__(self):
        return os._exit, (5,)


def test_a_worker_that_never_starts_is_named():
    failing = DataLoader(DiesWhenUnpickled(), num_workers=1, multiprocessing_context="spawn")
    with pytest.raises(cushare.PeerLostError, match="exited with status 5"):
        iter(failing)


@posix_only
@on_each_device
def test_persistent_workers_start_again_after_a_death(device):
    persistent = loader(Failing(), persistent_workers=True, device=device)
    assert numbers(persistent) == list(range(8))
    workers()[0].kill()
    with pytest.raises(cushare.PeerLostError):
        list(persistent)
    assert numbers(persistent) == list(range(8))
    del persistent


@posix_only
@on_each_device
def test_a_timeout_loses_no_batch(device):
    batches, seen, timeouts = iter(loader(Failing("is slow"), timeout=0.5, device=device)), [], 0
    while len(seen) < 8:
        try:
            seen.append(next(batches))
        except RuntimeError as error:
            assert "timed out after 0.5 seconds" in str(error)
            timeouts += 1
    assert timeouts
    assert numbers(seen) == list(range(8))


@posix_only
@pytest.mark.parametrize("how", [None, "hangs"])
@on_each_device
def test_leaving_the_loop_leaves_no_process_memory_or_descriptor(how, device):
    def leave():
        for index, _ in enumerate(loader(Failing(how, 100), device=device)):
            if index == 2:
                break
        assert not workers()

    list(loader(Failing(), device=device))
    time.sleep(2)
    before = shared_host_bytes(), len(os.listdir("/proc/self/fd"))
    leave()
    eventually(lambda: shared_host_bytes() <= before[0])
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= before[1])


class Growing(Failing):
    def __getitem__(self, index):
        return torch.zeros(MIB + index * MIB // 1000, dtype=torch.uint8)


@posix_only
@pytest.mark.parametrize(
    "dataset", [Failing(count=3000), Growing(count=3000)], ids=["even", "growing"]
)
@on_each_device
def test_memory_is_bounded_by_the_prefetch_depth(dataset, device):
    most = 0
    for index, _ in enumerate(loader(dataset, batch_size=1, device=device)):
        if index % 20 == 0:
            most = max(most, *(shared_host_bytes(each.pid) for each in workers()))
            assert "/dev/shm/torch" not in Path(f"/proc/{workers()[0].pid}/maps").read_text()
    # A worker's batches come to 1,500 or 3,750 MiB. Its pool doubles as it grows, and frees late.
    assert 0 < most < 200 * MIB


@posix_only
def test_kept_batches_take_few_descriptors():
    before = len(os.listdir("/proc/self/fd"))
    kept = list(loader(Failing(count=300)))
    assert len(os.listdir("/proc/self/fd")) < before + 40
    assert numbers(kept) == list(range(300))


@posix_only
@on_each_device
def test_ctrl_c_at_any_place_gives_no_wrong_batch_and_leaves_no_worker(device):
    persistent = loader(Failing(), num_workers=1, persistent_workers=True, device=device)
    for place in range(0, 10_000, 7):
        batches = iter(persistent)
        next(batches), time.sleep(0.01)
        try:
            count = interrupt_at(place)
            second = next(batches)
            sys.setprofile(None)
        except KeyboardInterrupt:
            assert batches.has_failed == (not workers())
        else:
            assert numbers([second, *batches]) == list(range(1, 8))
            if next(count) <= place:
                break
    assert place > 20
    del persistent, batches


LOOP = """
import multiprocessing, signal, torch, cushare.torch

class Hanging(torch.utils.data.Dataset):
    __len__ = lambda self: 1000
    __getitem__ = lambda self, index: time.sleep(float(sys.argv[1]) * (index > 0)) or index

signal.signal(signal.SIGINT, signal.default_int_handler)
for index in cushare.torch.DataLoader(Hanging(), num_workers=2, multiprocessing_context="fork"):
    if index == 0:
        print(*(child.pid for child in multiprocessing.active_children()))
"""


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@posix_only
@pytest.mark.parametrize("ending", ["Ctrl-C", "killed"])
def test_workers_end_with_their_program(ending):
    with started(*program(LOOP), 600 if ending == "Ctrl-C" else 0.1) as process:
        pids = process.stdout.readline().split()
        assert len(pids) == 2
        if ending == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.kill()
        eventually(lambda: all(map(has_ended, pids)))
        assert process.communicate()[1].count("Traceback") == (ending == "Ctrl-C")


PINNING = """
import cushare.torch
from cushare._context import HOST
from cushare.torch._loader.slots import LoaderSlots, WorkerSlots

worker, loader = WorkerSlots(), LoaderSlots()
worker.gpu_uuid = cushare.Context(0).device_uuid
lease = worker.take(HOST, 20 << 20)
lease.memory.view()[0] = 7
loader.apply(worker.lend([lease]))
slot = loader.open(lease.number, 0)
context, value = cushare.Context(0)._handle, np.zeros(1, np.uint8)
cushare._native.copy(context, [(value.ctypes.data, slot.address, 1)], 0, False)
cushare._native.finish(context, 0)
print(slot.handle.connection()["transport"], value[0])
"""


@posix_only
@pytest.mark.parametrize(("profile", "transport"), [("error-71", "mapped"), ("no-pin", "host")])
def test_a_slot_is_pinned_if_it_can_be(profile, transport):
    assert run(*program(PINNING), env=simulated(profile)) == f"{transport} 7\n"


HOST_ONLY = """
import torch, cushare.torch

rows = torch.arange(4.0)[:, None].expand(4, 100_000)
options = {"num_workers": 1, "multiprocessing_context": "fork", "device": "cpu"}
loader = cushare.torch.DataLoader(rows, 2, **options)
print([batch[:, -1].tolist() for batch in loader])
"""


@posix_only
def test_workers_leave_the_driver_alone():
    assert run(*program(HOST_ONLY), env=simulated("crash")) == "[[0.0, 1.0], [2.0, 3.0]]\n"
