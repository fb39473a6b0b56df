import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import cushare
import numpy as np
import pytest
from support import EXAMPLES, PATIENCE, finish, on_host, posix_only, program, started
from support_serving import pair, serving


def doubling(name, device="host"):
    return serving(name, lambda request: request.reply(on_host(request.value) * 2), device=device)


@pytest.mark.parametrize("max_held", [0, 1])
def test_replies_are_the_callers_to_keep(name, device, max_held):
    with (
        doubling(name, device),
        cushare.Client(name, PATIENCE, device=device, max_held=max_held) as client,
    ):
        replies = [client.call(np.full(1000 * step, step), PATIENCE) for step in range(20)]
    for step, reply in enumerate(replies):
        assert reply.device == device
        np.testing.assert_array_equal(on_host(reply), np.full(1000 * step, 2 * step))


def test_a_host_client_calls_a_server_on_a_gpu(name, gpu):
    with doubling(name, gpu), cushare.Client(name, PATIENCE, arrays="numpy") as client:
        assert client.call(np.arange(3), PATIENCE).tolist() == [0, 2, 4]


def test_any_number_of_threads_and_tasks_share_a_client(name):
    async def gather():
        calls = [client.call_async(np.array([step]), PATIENCE) for step in range(100)]
        return await asyncio.gather(*calls)

    with doubling(name), cushare.Client(name, PATIENCE, arrays="numpy") as client:
        with ThreadPoolExecutor(12) as pool:
            replies = list(pool.map(lambda n: client.call(np.array([n]), PATIENCE), range(100)))
        assert [reply[0] for reply in replies] == list(range(0, 200, 2))
        assert [reply[0] for reply in asyncio.run(gather())] == list(range(0, 200, 2))


def test_a_batch_is_answered_in_any_order_and_in_place(name):
    with pair(name) as (server, client):
        first = client.submit({"x": np.arange(3), "n": 1}, metadata=b"first")
        frame, second = client.acquire(2, "int32")
        with frame:
            frame.value[:] = 5
        one, two = server.receive_batch(8, PATIENCE)
        assert (one.metadata, one.value["n"], two.value.tolist()) == (b"first", 1, [5, 5])
        with two, two.acquire_reply({"y": cushare.Spec(2, "int32")}, metadata=b"in place") as reply:
            np.add(two.value, 1, out=reply.value["y"])
        assert second.result(PATIENCE)["y"].tolist() == [6, 6]
        assert second.metadata == b"in place"
        with pytest.raises(cushare.TimedOutError):
            first.result(0.01)
        one.reply(["text", None])
        assert first.result(PATIENCE) == ["text", None]
        with pytest.raises(cushare.InvalidStateError, match="already"):
            one.reply(1)


def test_a_request_that_is_not_answered_is_rejected(name):
    with pair(name) as (server, client):
        calls = [client.submit(step) for step in range(3)]
        server.receive(PATIENCE).reject("no é\0")
        with pytest.raises(KeyError), server.receive(PATIENCE):
            raise KeyError("model")
        server.receive(PATIENCE)
        for call, text in zip(calls, ["no é", "KeyError: 'model'", "without an"], strict=True):
            with pytest.raises(cushare.RejectedError, match=text):
                call.result(PATIENCE)


def test_a_call_that_times_out_is_cancelled(name):
    with pair(name) as (server, client):
        for _ in range(10):
            with pytest.raises(cushare.TimedOutError, match="will never take"):
                client.call(1, 0.01)
            client.submit(2)
            with pytest.raises(cushare.TimedOutError):
                server.receive(0.01)
        call = client.submit(3)
        request = server.receive(PATIENCE)
        assert request.value == 3
        assert not call.cancel()
        request.reply(4)


def test_a_killed_server_says_which_requests_it_took(name):
    server = program("""
        server = cushare.Server(sys.argv[1], device="host")
        request = server.receive()
        print("taken")
        time.sleep(600)
    """)
    with started(*server, name) as process, cushare.Client(name, PATIENCE, device="host") as client:
        taken, waiting = client.submit(1), client.submit(2)
        process.stdout.readline()
        process.kill()
        with pytest.raises(cushare.PeerLostError, match="was taken"):
            taken.result(PATIENCE)
        with pytest.raises(cushare.NotTakenError, match="safe to send again"):
            waiting.result(PATIENCE)


def test_an_async_server(name):
    async def main():
        async def serve():
            async for request in server:
                request.reply(request.value + 1)

        with pair(name) as (server, client):
            task = asyncio.create_task(serve())
            assert await client.call_async(1, PATIENCE) == 2
        await task

    asyncio.run(main())


@posix_only
def test_ctrl_c_cancels_a_call(name):
    client = program("""
        with cushare.Client(sys.argv[1], device="host") as client:
            try:
                client.call("first")
            except KeyboardInterrupt:
                print(client.call("second"))
    """)
    with cushare.Server(name, device="host") as server, started(*client, name) as process:
        first = server.receive(PATIENCE)
        process.send_signal(signal.SIGINT)
        second = server.receive(PATIENCE)
        first.reply("stale")
        second.reply("fresh")
        assert finish(process)[0] == "fresh\n"


def test_example_batching_server():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    host = {} if torch.cuda.is_available() else {"CUSHARE_DRIVER": "none"}
    with started(EXAMPLES / "batching_server.py", env=os.environ | host) as process:
        assert finish(process)[0] == "[(10,), (10,), (10,), (10,)]\n"
