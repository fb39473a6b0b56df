import asyncio
import itertools
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import cushare
import numpy as np
import pytest
from support import EXAMPLES, PATIENCE, eventually, interrupt_at, on_host, posix_only, run
from support_serving import client_of, pair, ready, serving

MIB = np.zeros(1 << 20, "u1")


def count_to(request):
    for step in range(request.value):
        if not request.send(step):
            break
    request.reply("done")


def test_parts_keep_their_order_and_are_the_callers_own(name, device):
    def handle(request):
        for step in range(200):
            request.send({"a": np.full(step * 70, step), "b": np.arange(2)}, metadata=b"%d" % step)
        request.reply({"a": np.arange(3), "b": np.arange(4)})

    with serving(name, handle, device=device), client_of(name, device=device, copy=False) as client:
        stream = client.stream(None, PATIENCE)
        parts = [(part, stream.metadata) for part in stream]
        assert on_host(stream.result()["b"]).tolist() == [0, 1, 2, 3]
    assert len(parts) == 200
    for step, (part, metadata) in enumerate(parts):
        assert (on_host(part["a"]).tolist(), metadata) == ([step] * step * 70, b"%d" % step)


def test_a_call_skips_the_parts(name):
    with serving(name, count_to), client_of(name, max_held=2) as client:
        assert client.call(3000, PATIENCE) == "done"
        calls = [client.submit(100, PATIENCE) for _ in range(5)]
        assert [call.result(PATIENCE) for call in calls] == ["done"] * 5


def test_many_tasks_stream_through_one_client(name):
    async def collect(count):
        return [part async for part in client.stream(count, PATIENCE)]

    async def main():
        return await asyncio.gather(*map(collect, range(200)))

    with serving(name, count_to), client_of(name) as client:
        assert asyncio.run(main()) == [list(range(count)) for count in range(200)]


def test_unread_streams_delay_no_other_of_the_same_client(name):
    with serving(name, count_to), client_of(name) as client:
        unread = [client.stream(50, PATIENCE) for _ in range(127)]
        assert list(client.stream(500, PATIENCE)) == list(range(500))
        assert [list(stream) for stream in unread] == [list(range(50))] * 127


def test_a_fast_server_waits_for_a_client_when_nobody_else_does(name):
    with pair(name) as (server, client):
        stream = client.stream(None, PATIENCE)
        request = server.receive(PATIENCE)
        with pytest.raises(cushare.TimedOutError, match="32 MiB behind"):
            for sent in itertools.count():
                assert sent < 100
                request.send(MIB, 0)
        with pytest.raises(cushare.TimedOutError):
            request.send(MIB, 1.3)
        for _ in range(sent):
            next(stream)
        assert request.send("more")
        request.reply()
        assert list(stream) == ["more"]


def test_a_client_that_holds_up_others_gets_its_backlog_and_an_error(name):
    sent = []

    def handle(request):
        while request.value == "flood" and request.send(MIB):
            sent.append(1)
        request.reply("answered")

    with serving(name, handle), client_of(name) as slow, client_of(name) as other:
        stream = slow.stream("flood", PATIENCE)
        eventually(lambda: sent)
        assert other.call("ask", PATIENCE) == "answered"
        received = []
        with pytest.raises(cushare.RejectedError, match="held up"):
            received.extend(part.nbytes for part in stream)
        assert len(received) == len(sent) < 100


@pytest.mark.parametrize("way", ["break", "timeout", "cancelled task", "close"])
def test_the_server_learns_that_no_more_is_wanted(name, way):
    async def cancel_task():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)

    with pair(name) as (server, client):
        stream = client.stream(None, 0.2)
        request = server.receive(PATIENCE)
        assert request.send(1)
        assert next(stream) == 1
        assert not request.cancelled
        if way == "break":
            del stream
        elif way == "timeout":
            with pytest.raises(cushare.TimedOutError, match="no part"):
                next(stream)
        elif way == "close":
            client.close()
        else:
            asyncio.run(cancel_task())
        assert request.cancelled
        assert not request.send(2)
        request.reply()


@posix_only
def test_a_stopped_client_delays_nobody_and_its_death_is_noticed(name):
    doomed = """
        stream = cushare.Client(sys.argv[1], device="host").stream(None)
        print("sent")
        time.sleep(600)
    """
    with cushare.Server(name, device="host") as server, ready(doomed, name) as process:
        request = server.receive(PATIENCE)
        process.send_signal(signal.SIGSTOP)
        assert all(request.send("token", 0) for _ in range(5000))
        process.kill()
        eventually(lambda: not request.send("token"))


def test_a_stream_that_is_cut_short_ends_in_an_error_after_its_parts(name):
    with pair(name) as (server, client):
        rejected, lost = client.stream(1, PATIENCE), client.stream(2, PATIENCE)
        first, second = server.receive_batch(2, PATIENCE, max_wait=PATIENCE)
        for step in range(100):
            first.send(step)
        second.send("part")
        first.reject("out of tokens")
        parts = []
        with pytest.raises(cushare.RejectedError, match="out of tokens"):
            parts.extend(rejected)
        server.close()
        with pytest.raises(cushare.PeerLostError, match="was taken"):
            parts.extend(lost)
        assert parts == [*range(100), "part"]
        with pytest.raises(cushare.InvalidStateError):
            next(lost)
        with pytest.raises(TypeError, match="one process"):
            pickle.dumps(lost)


def test_ctrl_c_anywhere_leaves_the_client_usable(name):
    with (
        serving(name, count_to),
        client_of(name, max_held=1) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        for place in itertools.count():
            count = interrupt_at(place)
            try:
                parts = list(client.stream(2, PATIENCE))
                calls = [client.submit(0, PATIENCE), client.submit(0, PATIENCE)]
                assert [call.result(PATIENCE) for call in calls] == ["done"] * 2
                assert parts == [0, 1]
            except KeyboardInterrupt:
                calls = None
            finally:
                sys.setprofile(None)
            assert pool.submit(client.call, 0, PATIENCE).result() == "done"
            if next(count) <= place:
                break


def test_example_streaming():
    assert run(EXAMPLES / "streaming.py").split() == ["one", "word", "at", "a", "time"]
