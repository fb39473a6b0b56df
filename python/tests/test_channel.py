"""Channels: waits, ends and failures."""

import asyncio
import os
import pickle
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import cushare
import numpy as np
import pytest
from support import (
    PATIENCE,
    built,
    channel,
    finish,
    on_host,
    posix_only,
    program,
    run,
    simulated,
    started,
)

WRITE_THREE = """
    writer = cushare.Writer(sys.argv[1])
    writer.wait_readers()
    for step in range(3):
        writer.send(np.full(1000, step))
"""


@pytest.mark.parametrize(
    ("profile", "transport"),
    [("linux", "vmm"), ("tcc", "ipc"), ("jetson", "mapped"), ("error-71", "staged")],
)
def test_two_processes(name, profile, transport):
    read = """
        with cushare.Reader(sys.argv[1]) as reader:
            print([int(np.asarray(array.to_host()).sum()) for array in reader])
            print(reader.connection.transport, *reader.connection.passed_over)
    """
    machine = simulated(profile)
    with started(*program(WRITE_THREE), name, env=machine) as writer:
        sums, transports = run(*program(read), name, env=machine).splitlines()
        finish(writer)
    assert sums == "[0, 1000, 2000]"
    assert transports.split()[0] == transport
    assert ("vmm" in transports.split()[1:]) == (transport != "vmm")


@pytest.mark.parametrize(
    ("ending", "is_whole"),
    [
        ("pass", True),
        ("with writer: pass", True),
        ("with writer: sys.exit()", True),
        ("with writer: writer.close(); 1 / 0", True),
        ("writer.abort(); writer.close()", False),
        ("1 / 0", False),
        ("with writer: 1 / 0", False),
        ("with writer: sys.exit(3)", False),
        ("with writer: raise KeyboardInterrupt", False),
    ],
)
def test_a_stream_cut_short_has_no_end(name, ending, is_whole):
    with (
        started(*program(f"{WRITE_THREE}    {ending}"), name),
        cushare.Reader(name, PATIENCE, arrays="numpy") as reader,
    ):
        assert [int(reader.receive(PATIENCE)[0]) for _ in range(3)] == [0, 1, 2]
        with pytest.raises(cushare.EndOfStreamError if is_whole else cushare.PeerLostError):
            reader.receive(PATIENCE)


def test_a_c_writer(name, device):
    values = np.arange(6, dtype=np.float32)
    with (
        subprocess.Popen([built("bin/python_c_writer*"), name]) as writer,
        cushare.Reader(name, PATIENCE, device=device, arrays=on_host) as reader,
    ):
        (one, metadata), (two, _), (raw, _) = ((f.value, f.metadata) for f in reader.frames())
    assert (writer.returncode, metadata, raw.tobytes()) == (0, b"from C", values.tobytes())
    np.testing.assert_array_equal(one, values.reshape(2, 3), strict=True)
    np.testing.assert_array_equal(two[0], values.reshape(2, 3).T, strict=True)
    np.testing.assert_array_equal(two[1], values[::-2], strict=True)


def test_a_killed_writer_is_not_an_end(name):
    source = WRITE_THREE + "    writer.flush(); print(flush=True); time.sleep(600)"
    with (
        started(*program(source), name) as writer,
        cushare.Reader(name, PATIENCE, arrays="numpy") as reader,
    ):
        writer.stdout.readline()
        writer.kill()
        seen = []
        with pytest.raises(cushare.PeerLostError):
            seen.extend(int(array[0]) for array in reader)
        assert seen == [0, 1, 2]


@posix_only
@pytest.mark.parametrize(
    "wait",
    [
        "reader.receive()",
        "writer.wait_readers(2)",
        "cushare.Reader('nobody ' + name)",
        "cushare.Buffer.open('nobody ' + name)",
        "cushare.wait_any([reader])",
        "[writer.send(b'x') for _ in range(999)]",
    ],
)
def test_ctrl_c_ends_a_wait(name, wait):
    source = f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        name = sys.argv[1]
        writer, reader = cushare.Writer(name, device="host"), cushare.Reader(name, device="host")
        try:
            threading.Timer(0.2, print).start()
            {wait}
        except KeyboardInterrupt:
            print("interrupted", writer.info.readers)
    """
    with started(*program(source), name) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert finish(process)[0] == "interrupted 1\n"


def test_another_thread_runs_during_a_wait_and_may_close():
    with channel() as (writer, reader), ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.receive)
        writer.send(b"a")
        assert bytes(waiting.result(PATIENCE)) == b"a"
        waiting = pool.submit(reader.receive)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        reader.close()
        with pytest.raises(cushare.ClosedError):
            waiting.result(PATIENCE)


def test_async_iteration_and_sending(device):
    async def produce(writer):
        with writer:
            for step in range(20):
                await writer.send_async(np.array([step]), PATIENCE)

    async def main():
        with channel(device, slots=3) as (writer, reader):
            with pytest.raises(cushare.TimedOutError):
                await reader.receive_async(0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(reader.receive_async(), 0.01)
            producing = asyncio.create_task(produce(writer))
            steps = [int(on_host(array)[0]) async for array in reader]
            await producing
            return steps

    assert asyncio.run(main()) == list(range(20))


def test_closing_ends_an_async_wait():
    async def main():
        with channel() as (_, reader):
            asyncio.get_running_loop().call_later(0.05, reader.close)
            await reader.receive_async(PATIENCE)

    with pytest.raises(cushare.ClosedError):
        asyncio.run(main())


def test_wait_any():
    with channel() as (_, idle), channel() as (writer, busy):
        with pytest.raises(cushare.TimedOutError):
            cushare.wait_any([idle, busy], 0.01)
        writer.send(b"a")
        assert cushare.wait_any([idle, busy], PATIENCE) is busy


def test_latest_skips_and_counts():
    with channel(delivery="latest") as (writer, reader):
        for step in range(100):
            writer.send(step, PATIENCE)
        frame = reader.receive_frame(PATIENCE)
        assert (frame.value, frame.sequence, frame.epoch) == (99, 100, writer.info.epoch)


def test_eviction():
    with channel() as (writer, reader):
        (connection,) = writer.connections
        assert (connection.peer_pid, connection.transport) == (os.getpid(), "host")
        with channel() as (other, _), pytest.raises(cushare.InvalidArgumentError, match="another"):
            other.evict(connection)
        writer.evict(pickle.loads(pickle.dumps(connection)))
        with pytest.raises(cushare.EvictedError):
            reader.receive(PATIENCE)


def test_a_reader_that_holds_the_writer_up_is_described_and_evicted():
    with channel(slots=2) as (writer, reader):
        writer.send(b"a"), writer.send(b"b")
        with reader.receive_frame(PATIENCE):
            with pytest.raises(cushare.TimedOutError, match=f"process {os.getpid()}, "):
                writer.send(b"c", 0)
            for seen in writer.connections[0], reader.connection:
                assert (seen.delivery, seen.lag, seen.held, seen.memory_bytes) == ("all", 1, 1, 0)
                assert seen.peer_program.startswith(("python", "pytest"))
                assert seen.held_ms >= seen.stalled_ms > 0
    name = uuid.uuid4().hex
    with (
        cushare.Writer(name, device="host", slots=2, evict_after=0.05) as writer,
        cushare.Reader(name, PATIENCE, device="host"),
    ):
        for _ in range(3):
            writer.send(b"a", PATIENCE)
        assert writer.connections == []


def test_holding_too_many_frames_names_the_option():
    with channel(slots=4) as (writer, reader):
        for _ in range(3):
            writer.send(b"a")
        with pytest.raises(cushare.LimitError, match="max_held"):
            [reader.receive_frame(1) for _ in range(3)]


def test_statuses_become_exceptions(name):
    with cushare.Writer(name, device="host") as writer:
        assert name in [entry["name"] for entry in cushare.list_names(10)["entries"]]
        with pytest.raises(cushare.NameInUseError, match=name) as caught:
            cushare.Writer(name, device="host")
        with pytest.raises(TimeoutError):
            writer.wait_readers(1, 0)
        with pytest.raises(TypeError, match="one process"):
            pickle.dumps(writer)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.status) == (cushare.NameInUseError, "CUSHARE_NAME_IN_USE")
    with pytest.raises(cushare.ClosedError, match="writer is closed"):
        writer.send(b"a")
    writer.close()


@pytest.mark.parametrize(
    "options",
    [
        {"device": "tpu"},
        {"device": -1},
        {"arrays": "pandas"},
        {"arrays": "cupy"},
        {"delivery": "some"},
        {"transports": ["pigeon"]},
        {"timeout": -1},
        {"timeout": float("nan")},
        {"max_held": -1},
        {"max_held": 1 << 32},
        {"name": "a\0b"},
        {"name": "x" * 256},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"\w"):
        cushare.Reader(**{"name": "unused", "timeout": 0, "device": "host"} | options)


@posix_only
def test_a_forked_child_is_told_to_spawn_and_can_use_the_host(name):
    source = """
        import os
        inherited = cushare.Writer("parent " + sys.argv[1], device=0)
        if os.fork() == 0:
            for attempt in (lambda: inherited.send(b"a"), lambda: cushare.Writer("x", device=0)):
                try:
                    attempt()
                except cushare.ForkedError as error:
                    message = str(error)
                    print("refused")
            print("spawn" in message)
            with cushare.Writer(sys.argv[1], device="host") as writer:
                writer.wait_readers()
                writer.send(memoryview(b"batch"))
            sys.exit()
        array = cushare.Reader(sys.argv[1], device=0).receive()
        print(os.wait()[1], array.device, bytes(array.to_host()), inherited.info.published)
    """
    output = run(*program(source), name, env=simulated("linux"))
    assert output == "refused\nrefused\nTrue\n0 0 b'batch' 0\n"
