"""Restarts, replicas, batches, and what the defaults must bear."""

import asyncio
import collections
import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cushare
import numpy as np
import pytest
from support import (
    PATIENCE,
    eventually,
    finish,
    need_cuda_torch,
    on_host,
    posix_only,
    shared_host_bytes,
)
from support_serving import client_of, pair, ready, serving

TAKES_ONE = """
    server = cushare.Server(sys.argv[1], device="host", shared=sys.argv[2] == "True")
    print("ready")
    request = server.receive()
    print(request.value)
    time.sleep(600)
"""


def echo(request):
    request.reply(request.value)


def replica(name, **options):
    return cushare.Server(name, shared=True, **{"device": "host"} | options)


# == Restarts ==


def test_a_follower_sends_again_only_what_was_not_taken(name, device):
    with ready(TAKES_ONE, name, False) as first, client_of(name, follow=True, device=device) as c:
        taken = c.submit("taken")
        waiting = [c.submit({"x": np.full(50000 * n, n)}, metadata=b"m") for n in range(1, 9)]
        assert first.stdout.readline() == "taken\n"
        first.kill()
        with pytest.raises(cushare.PeerLostError, match="was taken"):
            taken.result(PATIENCE)
        with pytest.raises(cushare.TimedOutError, match="no server now"):
            c.submit("late", 0.05)
        assert waiting.pop().cancel()
        with cushare.Server(name, arrays="numpy") as server:
            for n in range(1, 8):
                request = server.receive(PATIENCE)
                assert request.metadata == b"m"
                np.testing.assert_array_equal(request.value["x"], np.full(50000 * n, n))
                request.reply(n)
            with pytest.raises(cushare.TimedOutError):
                server.receive(0.1)
            assert [call.result(PATIENCE) for call in waiting] == list(range(1, 8))


def test_an_idle_follower_finds_each_next_server(name):
    with serving(name, echo):
        client = client_of(name, follow=True)
    with client:
        for step in range(5):
            with serving(name, echo):
                assert client.call(step, PATIENCE) == step


def test_open_async_lets_the_server_start(name):
    async def main():
        with pytest.raises(cushare.NotFoundError, match="no server"):
            await cushare.Client.open_async(name, 0.01, device="host")
        opening = asyncio.create_task(cushare.Client.open_async(name, PATIENCE, device="host"))
        await asyncio.sleep(0.05)
        with serving(name, echo), await opening as client:
            assert await client.call_async(3, PATIENCE) == 3

    asyncio.run(main())


def test_a_following_writer_gives_the_next_reader_what_the_last_left(name, device):
    first = cushare.Reader.create(name, device=device)
    with cushare.Writer.open(name, PATIENCE, follow=True, device=device) as writer:
        for step in range(6):
            writer.send(np.full(30000 * step + 1, step))
        assert [on_host(first.receive(PATIENCE))[0] for _ in range(2)] == [0, 1]
        first.close()
        with pytest.raises(cushare.TimedOutError, match="4 frames wait for the next"):
            writer.drain(0.05)
        with cushare.Reader.create(name, device=device) as second:
            writer.send(np.full(1, 6), PATIENCE)
            assert [on_host(second.receive(PATIENCE))[-1] for _ in range(5)] == [2, 3, 4, 5, 6]
            writer.drain(PATIENCE)


def test_a_following_writers_close_outlasts_a_restart(name):
    first = cushare.Reader.create(name, device="host")
    writer = cushare.Writer.open(name, PATIENCE, follow=True, device="host")
    for step in range(3):
        writer.send(step)
    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(writer.close)
        assert first.receive(PATIENCE) == 0
        time.sleep(0.1)
        first.close()
        with cushare.Reader.create(name, device="host", writers=1) as second:
            assert list(second) == [1, 2]
        closing.result()


# == Replicas ==


def test_a_request_goes_to_the_least_busy(name):
    with replica(name) as one, replica(name) as two, client_of(name) as holder:
        held = holder.submit("slow")
        busy = cushare.wait_any([one, two], PATIENCE)
        slow, idle = busy.receive(0), two if busy is one else one
        with client_of(name) as client:
            time.sleep(0.3)
            for step in range(20):
                call = client.submit(step)
                assert cushare.wait_any([one, two], PATIENCE) is idle
                echo(idle.receive(0))
                assert call.result(PATIENCE) == step
        echo(slow)
        assert held.result(PATIENCE) == "slow"


def test_a_replica_that_takes_nothing_loses_its_requests(name):
    with replica(name), client_of(name) as client:
        calls = [client.submit(step) for step in range(5)]
        with serving(name, echo, shared=True):
            assert [call.result(PATIENCE) for call in calls] == list(range(5))


def test_a_replica_that_closes_finishes_what_it_took(name):
    with replica(name) as first, client_of(name) as client:
        taken, waiting = client.stream(1, PATIENCE), client.submit(2)
        request = first.receive(PATIENCE)
        with serving(name, echo, shared=True):
            first.close()
            assert waiting.result(PATIENCE) == 2
            assert not request.cancelled
            assert request.send("part")
            request.reply("whole")
            assert (list(taken), taken.result()) == (["part"], "whole")
        with pytest.raises(cushare.NotTakenError, match="follow"):
            client.call(3, PATIENCE)


def test_a_rolling_restart_fails_no_call_and_doubles_none(name):
    seen, is_over = collections.Counter(), threading.Event()

    def count(request):
        seen[request.value] += 1
        echo(request)

    def keep_calling(caller):
        step = 0
        while not is_over.is_set():
            step += 1
            assert client.call((caller, step), PATIENCE) == (caller, step)
        return step

    stacks = collections.deque([contextlib.ExitStack(), contextlib.ExitStack()])
    for stack in stacks:
        stack.enter_context(serving(name, count, shared=True))
    with client_of(name) as client, ThreadPoolExecutor(4) as pool, stacks[0], stacks[1]:
        callers = [pool.submit(keep_calling, caller) for caller in range(4)]
        try:
            for _ in range(10):
                stacks[0].close()
                stacks[0].enter_context(serving(name, count, shared=True))
                stacks.rotate()
                time.sleep(0.02)
        finally:
            is_over.set()
        assert sum(caller.result() for caller in callers) == len(seen) == seen.total()


def test_a_killed_replica_fails_only_what_it_took(name):
    with ready(TAKES_ONE, name, True) as doomed, client_of(name) as client:
        taken, waiting = client.submit("taken"), client.submit("waiting")
        doomed.stdout.readline()
        with serving(name, echo, shared=True):
            doomed.kill()
            assert waiting.result(PATIENCE) == "waiting"
            with pytest.raises(cushare.PeerLostError, match="was taken"):
                taken.result(PATIENCE)


def test_replicas_and_other_owners_keep_each_other_out(name):
    with ready(TAKES_ONE, name, False), pytest.raises(cushare.NameInUseError, match="`shared`"):
        replica(name)
    name += "2"
    with replica(name) as first, ready(TAKES_ONE, name, True):
        first.close()
        with pytest.raises(cushare.NameInUseError, match="replicas"):
            cushare.Server(name, device="host")


# == Batches ==


def test_max_wait_fills_a_batch_and_no_more(name):
    with pair(name) as (server, client):
        calls = [client.submit(0)]
        late = threading.Timer(0.05, lambda: calls.extend(client.submit(n) for n in (1, 2, 3)))
        late.start()
        assert [r.value for r in next(server.batches(3, max_wait=PATIENCE))] == [0, 1, 2]
        late.join()
        batch = asyncio.run(server.receive_batch_async(3, PATIENCE, max_wait=0.01))
        assert [request.value for request in batch] == [3]


def test_a_batch_is_stacked_and_answered_by_rows(name, device):
    with cushare.Server(name, device=device) as server, client_of(name, arrays="numpy") as client:
        values = [{"x": np.full((2, 3), n, "f4"), "y": np.full(1, -n)} for n in range(5)]
        calls = [client.submit(value) for value in values]
        batch = server.receive_batch(5, PATIENCE, max_wait=PATIENCE)
        stacked = batch.stack()
        np.testing.assert_array_equal(on_host(stacked["x"]), [value["x"] for value in values])
        batch.reply(stacked)
        for call, value in zip(calls, values, strict=True):
            np.testing.assert_equal(call.result(PATIENCE), value)


def test_stack_fills_an_array_or_says_why_not(name):
    with pair(name) as (server, client):
        calls = [client.submit(np.full(shape, 7, "i4")) for shape in (3, 3, 4)]
        batch = server.receive_batch(3, PATIENCE, max_wait=PATIENCE)
        with pytest.raises(cushare.InvalidArgumentError, match=r"request 2 .* int32\[4\]"):
            batch.stack()
        batch[2].reject("too long")
        for bad in (np.zeros((1, 3), "i4"), np.zeros((4, 3), "f4"), np.zeros((4, 6), "i4")[:, ::2]):
            with pytest.raises(cushare.InvalidArgumentError, match="`out`"):
                batch.stack(bad)
        out = np.zeros((4, 3), "i4")
        assert batch.stack(out).shape == (2, 3)
        assert out.tolist() == [[7] * 3] * 2 + [[0] * 3] * 2
        with pytest.raises(cushare.InvalidArgumentError, match="no row for each"):
            batch.reply(out[:1])
        batch.reply(["a", "b"])
        assert [call.result(PATIENCE) for call in calls[:2]] == ["a", "b"]


def test_each_request_gets_only_its_own_share(name):
    def value(user, n):
        items = [("user", user), ("ids", [n] * n), ("x", (np.full(2, n), np.full(1, -n)))]
        return dict(items if n % 2 else reversed(items))

    with pair(name) as (server, client):
        values = [value(b"alice", 1), value(b"bobby", 2)]
        calls = [client.submit(each) for each in values]
        batch = server.receive_batch(2, PATIENCE, max_wait=PATIENCE)
        stacked = batch.stack()
        assert (stacked["user"], stacked["ids"]) == ([b"alice", b"bobby"], [[1], [2, 2]])
        for wrong in ({"labels": ("cat", "dog")}, {"labels": ["cat"]}, ("cat", "dog")):
            with pytest.raises(cushare.InvalidArgumentError, match="an item for each"):
                batch.reply(wrong)
        batch.reply(stacked | {"model": b"v1"})
        for call, each in zip(calls, values, strict=True):
            np.testing.assert_equal(call.result(PATIENCE), each | {"model": b"v1"})


def test_a_batchs_block_rejects_what_an_exception_leaves(name):
    with pair(name) as (server, client):
        first, second = client.submit(1), client.submit(2)
        with contextlib.suppress(KeyError), server.receive_batch(2, max_wait=PATIENCE) as batch:
            batch[0].reply("fine")
            raise KeyError("model")
        assert first.result(PATIENCE) == "fine"
        with pytest.raises(cushare.RejectedError, match="KeyError: 'model'"):
            second.result(PATIENCE)


def test_a_batch_of_tensors_keeps_their_layout(name):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    where = "cuda" if torch.cuda.is_available() else "cpu"
    pictures = torch.rand(3, 1, 3, 4, 5).half()
    with (
        cushare.Server(name, device=where, arrays="torch") as server,
        client_of(name, arrays="torch") as client,
    ):
        calls = [client.submit(p.contiguous(memory_format=torch.channels_last)) for p in pictures]
        batch = server.receive_batch(3, PATIENCE, max_wait=PATIENCE)
        stacked = batch.stack()
        assert torch.equal(stacked, pictures.to(where))
        batch.reply(stacked[:, 0] * 2)
        assert torch.equal(torch.stack([c.result(PATIENCE) for c in calls]), pictures[:, 0] * 2)


@pytest.mark.parametrize("arrays", ["cupy", "jax"])
def test_other_libraries_stack_on_a_gpu(name, gpu, arrays):
    pytest.importorskip(arrays, reason=f"needs {arrays}")
    need_cuda_torch()
    with (
        cushare.Server(name, device=gpu, arrays=arrays) as server,
        client_of(name, arrays="numpy") as client,
    ):
        calls = [client.submit({"x": np.full(5000, n, "f4"), "id": n}) for n in range(9)]
        batch = server.receive_batch(9, PATIENCE, max_wait=PATIENCE)
        stacked = batch.stack()
        batch.reply((stacked["x"] + 1, stacked["id"]))
        for n, call in enumerate(calls):
            np.testing.assert_equal(call.result(PATIENCE), (np.full(5000, n + 1, "f4"), n))


# == Defaults ==


def test_the_default_window_holds_a_large_batch(name):
    with pair(name) as (server, client):
        calls = [client.submit(np.array([n]), 0) for n in range(128)]
        batch = server.receive_batch(128, PATIENCE, max_wait=PATIENCE)
        batch.reply(batch.stack())
        assert [call.result(PATIENCE)[0] for call in calls] == list(range(128))


@pytest.mark.parametrize("copy", [True, False])
def test_submit_waits_for_room_and_loses_no_reply(name, device, copy):
    def handle(request):
        if request.metadata:
            request.reject("no")
        else:
            request.reply({"x": request.value, "text": "t"}, metadata=b"reply")

    with serving(name, handle), client_of(name, device=device, copy=copy, max_held=4) as client:
        refused = client.submit(0, metadata=b"refuse")
        calls = [client.submit(np.full(9, n), PATIENCE) for n in range(60)]
        for n, call in enumerate(calls):
            assert on_host(call.result(PATIENCE)["x"]).tolist() == [n] * 9
            assert call.metadata == b"reply"
        with pytest.raises(cushare.RejectedError, match="no"):
            refused.result(0)


def test_a_full_client_times_out_or_says_that_nothing_can_make_room(name):
    with pair(name, max_held=2) as (_, client):
        calls = [client.submit(1), client.submit(2)]
        with pytest.raises(cushare.TimedOutError, match="max_held"):
            client.call(3, 0.05)
        assert all(call.cancel() for call in calls)
        streams = [client.stream(1), client.stream(2)]
        with pytest.raises(cushare.LimitError, match="max_held"):
            client.call(3)
        del streams


def test_a_stopped_event_loop_keeps_no_room(name):
    async def begin():
        tasks = [asyncio.ensure_future(client.call_async(n, PATIENCE)) for n in range(8)]
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        return tasks

    loop = asyncio.new_event_loop()
    with serving(name, echo), client_of(name, max_held=2) as client, contextlib.closing(loop):
        tasks = loop.run_until_complete(begin())
        assert client.call("between", PATIENCE) == "between"
        assert loop.run_until_complete(asyncio.gather(*tasks)) == list(range(8))


def test_callers_take_turns(name):
    order = []

    def handle(request):
        order.append(request.value)
        time.sleep(0.001)
        request.reply()

    async def task(number):
        for _ in range(10):
            await client.call_async(number, PATIENCE)

    async def tasks():
        await asyncio.gather(*map(task, range(16)))

    def thread(number):
        start.wait()
        for _ in range(10):
            client.call(number, PATIENCE)

    with serving(name, handle), client_of(name, max_held=2) as client:
        asyncio.run(tasks())
        start = threading.Barrier(16)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(thread, range(16)))
    # Each caller is served in the first half of its round.
    assert len(set(order[:80])) == len(set(order[160:240])) == 16


@posix_only
def test_memory_comes_back_after_a_large_reply(name):
    with pair(name) as (server, client):
        before = shared_host_bytes()
        small = [client.submit(n) for n in range(100)]
        large = client.submit(None)
        for request in server.receive_batch(101, PATIENCE, max_wait=PATIENCE):
            request.reply(np.ones(32 << 20, "u1") if request.value is None else request.value)
        # Both ends are in this process, so each ring counts twice.
        assert shared_host_bytes() - before < 2 * (256 << 20)
        assert large.result(PATIENCE).all()
        assert [call.result(PATIENCE) for call in small] == list(range(100))
        eventually(lambda: shared_host_bytes() - before < 8 << 20)


@posix_only
def test_256_clients_fit_in_1024_descriptors_and_the_rest_are_refused(name):
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        with cushare.Server(sys.argv[1], arrays="numpy") as server:
            print("ready")
            for request in server:
                request.reply(request.value)
    """
    with ready(server, name), contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(64) as pool:
            opened = pool.map(lambda _: client_of(name, arrays="numpy"), range(256))
            clients = [stack.enter_context(client) for client in opened]
        with pytest.raises(cushare.LimitError, match="ulimit -n"):
            while len(clients) < 1024:
                clients.append(stack.enter_context(client_of(name, arrays="numpy")))
        # Every ring grows at once.
        calls = [client.submit(np.full(20000, n)) for n, client in enumerate(clients)]
        assert [call.result(PATIENCE)[-1] for call in calls] == list(range(len(clients)))


@posix_only
def test_sigterm_lets_a_replica_finish(name):
    server = """
        import signal
        with cushare.Server(sys.argv[1], device="host", shared=True) as server:
            signal.signal(signal.SIGTERM, lambda *_: server.close())
            print("ready")
            for request in server:
                request.send("begun")
                sys.stdin.readline()
                for step in range(500):
                    request.send(step)
                request.reply()
    """
    with ready(server, name) as process, client_of(name) as client:
        parts = client.stream(None, PATIENCE)
        assert next(parts) == "begun"
        process.send_signal(signal.SIGTERM)
        print(file=process.stdin, flush=True)
        time.sleep(0.2)
        assert list(parts) == list(range(500))
        finish(process)


# == Many writers, and names ==


def test_a_reader_ends_with_its_writers_and_goes_past_a_death(name):
    doomed = """
        print("ready")
        writer = cushare.Writer.open(sys.argv[1], device="host")
        writer.send("doomed")
        print("sent")
        time.sleep(600)
    """
    losses = []
    with cushare.Reader.create(name, device="host", writers=2, on_lost=losses.append) as reader:
        with ready(doomed, name) as process:
            process.stdout.readline()
        assert reader.receive(PATIENCE) == "doomed"
        with pytest.raises(cushare.TimedOutError):
            reader.receive(0.3)
        with cushare.Writer.open(name, PATIENCE, device="host") as writer:
            writer.send("whole")
        assert list(reader) == ["whole"]
    assert [f"process {process.pid}" in str(loss) for loss in losses] == [True]


def test_a_name_is_free_once_close_returns(name):
    with serving(name, echo) as server, client_of(name) as client:
        assert client.call(1, PATIENCE) == 1
        time.sleep(0.01)
        server.close()
        cushare.Server(name, device="host").close()


def test_replace_takes_a_name_back_from_this_process_alone(name):
    with serving(name, echo) as old:
        with pytest.raises(cushare.NameInUseError, match=r"Server of this process.*replace=True"):
            cushare.Server(name, device="host")
        writer = cushare.Writer(name, device="host", replace=True)
        assert old._handle.closed
    reader = cushare.Reader.create(name, device="host", replace=True)
    with pytest.raises(cushare.ClosedError):
        writer.send(1)
    with cushare.Buffer(8, device="host") as buffer:
        buffer.share(name, replace=True)
        with pytest.raises(cushare.ClosedError):
            reader.receive(0)
    with ready(TAKES_ONE, name, False), pytest.raises(cushare.NameInUseError, match="live process"):
        cushare.Server(name, device="host", replace=True)
