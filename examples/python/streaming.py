"""A replica that streams words, and finishes its request when it is told to stop."""

import multiprocessing as mp
import os
import signal

import cushare


def serve(name: str) -> None:
    with cushare.Server(name, shared=True) as server:
        signal.signal(signal.SIGTERM, lambda *_: server.close())
        for request in server:
            for word in request.value.split():
                if not request.send(word):
                    break
            request.reply()


if __name__ == "__main__":
    name = f"words-{os.getpid()}"
    replica = mp.get_context("spawn").Process(target=serve, args=(name,))
    replica.start()
    with cushare.Client(name, timeout=60, device="host", follow=True) as client:
        for word in client.stream("one word at a time", timeout=30):
            print(word)
    replica.terminate()
    replica.join()
