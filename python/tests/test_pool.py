"""cushare.Pool."""

import os
import sys

import cushare
import numpy as np
import pytest
from support import PATIENCE, eventually, on_host, program, run


def test_a_buffer_crosses_by_an_ordinary_ticket():
    with cushare.Pool(arrays="numpy") as pool:
        buffer = pool.buffer((2, 3), "int32", metadata=b"label")
    assert buffer.info.coherent
    assert buffer.value.tolist() == [[0, 0, 0], [0, 0, 0]]
    source = """
        buffer = cushare.Buffer.open_ticket(sys.argv[1], arrays="numpy")
        buffer.value[1] = 7
        print(buffer.metadata)
    """
    assert run(*program(source), buffer.ticket()) == "b'label'\n"
    assert buffer.value.tolist() == [[0, 0, 0], [7, 7, 7]]


def test_a_full_pool_is_named_and_a_freed_range_comes_back_as_zeros(device):
    pool = cushare.Pool(
        device=device, max_bytes=4096, allow_mapped=True, arrays=lambda array: array
    )
    held = pool.buffer(4096)
    cushare._native.buffer_memory(held._handle, None).fill(
        (cushare._native.adopt(held.context._handle, np.ones(4096, "uint8"), None),)
    )
    with pytest.raises(cushare.OutOfMemoryError, match="max_bytes"):
        pool.buffer(1, timeout=0.01)
    with pytest.raises(cushare.OutOfMemoryError, match="max_bytes"):
        pool.buffer(4097, timeout=None)
    ticket = held.ticket()
    held.close()
    assert pool.info.used_bytes == 4096
    cushare.revoke_ticket(ticket)
    assert not on_host(pool.buffer(4096, timeout=None).value).any()
    with pytest.raises(cushare.TicketRevokedError):
        cushare.Buffer.open_ticket(ticket, device=device)


def test_an_array_keeps_its_range():
    pool = cushare.Pool(arrays="numpy")
    with pool.buffer(8) as buffer:
        array = buffer.value
    array[:] = 5
    assert pool.buffer(8).value.sum() == 0
    assert array.sum() == 40
    del array
    eventually(lambda: pool.info.used_bytes == 0)
    pool.close()
    with pytest.raises(cushare.ClosedError, match="pool"):
        pool.buffer(8)


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_buffers_cost_no_descriptors(device):
    pool = cushare.Pool(device=device)
    buffers = [pool.buffer(100)]
    before = len(os.listdir("/proc/self/fd"))
    buffers += [pool.buffer(100) for _ in range(2000)]
    assert len(os.listdir("/proc/self/fd")) < before + 8


def test_a_pools_buffer_is_ready_when_nobody_else_holds_it():
    pool = cushare.Pool(device="host")
    with pytest.raises(TypeError, match="not a pool"):
        cushare.wait_any([pool], 0)
    buffer = pool.buffer(8)
    ticket = buffer.ticket()
    with pytest.raises(cushare.TimedOutError):
        cushare.wait_any([buffer], 0)
    cushare.revoke_ticket(ticket)
    assert cushare.wait_any([buffer], PATIENCE) is buffer


def test_a_pools_buffer_has_durable_names_and_tickets(name):
    source = """
        buffer = cushare.Pool(arrays="numpy").buffer(3, durable=True)
        buffer.value[:] = 7
        buffer.share(sys.argv[1])
        print(buffer.ticket(durable=True))
    """
    ticket = run(*program(source), name)
    with cushare.Buffer.open_ticket(ticket, arrays="numpy", read_only=True) as buffer:
        assert (buffer.value.tolist(), buffer.value.flags.writeable) == ([7, 7, 7], False)
    with cushare.Buffer.open(name, PATIENCE, arrays="numpy") as buffer:
        assert buffer.value.tolist() == [7, 7, 7]
    cushare.remove_buffer(name)
