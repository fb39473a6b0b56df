"""Every way to get an array, behind one interface.

`with way.take(n) as array` gives an array that is full of n. `way.as_others_see()` is what another
reader, a retry or the sender has of it.
"""

import contextlib
import functools
import multiprocessing
import uuid

import cushare
import numpy as np
import pytest
from support import PATIENCE

SHAPE = (4, 300)


class Library:
    """An array library, and the device that it is tried on."""

    def __init__(self, name, device):
        self.name, self.device = name, device
        self.options = {"arrays": name, "device": device}
        self.module = name and pytest.importorskip(name, reason=f"needs {name}")
        if name == "torch" and device != "host" and not self.module.cuda.is_available():
            pytest.skip("needs a real GPU")
        self.full = functools.cache(self._full)

    def _full(self, number):
        if self.name == "torch":
            place = "cpu" if self.device == "host" else self.device
            return self.module.full(SHAPE, float(number), device=place)
        return (self.module or np).full(SHAPE, number, np.float32)


def number_in(array):
    """The one number that it is full of."""
    if isinstance(array, cushare.Array):
        array = np.asarray(array.to_host())
    assert tuple(array.shape) == SHAPE
    (number,) = {number for row in array.tolist() for number in row}
    return number


class Way(contextlib.ExitStack):
    # "own": nothing can touch it. "borrowed": it keeps its frame. "block": it ends with the block.
    # "shared": all holders have the same memory. "follows": it shows some whole version.
    kind = "own"
    # Arrays that can be kept at once.
    most_kept = 40

    def __init__(self, library):
        super().__init__()
        self.library, self.options, self.name = library, library.options, uuid.uuid4().hex
        self.number = None

    @contextlib.contextmanager
    def take(self, number):
        self.number = number
        yield self.get(number)

    def as_others_see(self):
        return number_in(self.library.full(self.number))

    def recover(self):
        """Clears away what an interrupted take() left on its way."""

    def held(self):
        return 0


def discard_all(receive):
    with contextlib.suppress(cushare.TimedOutError):
        while True:
            receive(0)


class Channel(Way):
    copy = True

    def open(self):
        self.writer = self.enter_context(cushare.Writer(self.name, slots=4, **self.options))
        reader = functools.partial(cushare.Reader, self.name, PATIENCE, **self.options)
        self.reader = self.enter_context(reader(copy=self.copy))
        self.other = self.enter_context(reader(delivery="latest"))

    def get(self, number):
        self.writer.send({"array": self.library.full(number), "more": [np.zeros(1)]}, PATIENCE)
        return self.receive()["array"]

    def receive(self):
        return self.reader.receive(PATIENCE)

    def as_others_see(self):
        return number_in(self.other.receive(PATIENCE)["array"])

    def recover(self):
        self.writer.flush(PATIENCE)
        discard_all(self.reader.receive)

    def held(self):
        return self.reader.connection.held


class BorrowedValue(Channel):
    kind, copy, most_kept = "borrowed", False, 1


class BorrowedFrame(Channel):
    kind, most_kept = "borrowed", 1

    def receive(self):
        with self.reader.receive_frame(PATIENCE) as frame:
            return frame.value


class Draft(Channel):
    kind = "block"

    @contextlib.contextmanager
    def take(self, number):
        self.recover()
        with self.writer.acquire(SHAPE, "float32", PATIENCE) as frame:
            array = frame.value
            fill(array, self.library.full(number))
            yield array

    def as_others_see(self):
        return number_in(self.other.receive(PATIENCE))


def fill(array, source):
    if isinstance(array, cushare.Array):
        pytest.skip("a cushare.Array has no operations")
    array[...] = source


class ManyWriters(Channel):
    def open(self):
        self.reader = self.enter_context(cushare.Reader.create(self.name, **self.options))
        self.writer = self.enter_context(cushare.Writer.open(self.name, PATIENCE, **self.options))

    as_others_see = Way.as_others_see


class Job(Channel):
    def open(self):
        self.writer = cushare.Writer(self.name, queue=True, redeliveries=9, **self.options)
        self.callback(self.writer.abort)
        self.reader = self.enter_context(cushare.Reader(self.name, PATIENCE, **self.options))

    def as_others_see(self):
        with contextlib.suppress(KeyError), self.reader:
            raise KeyError
        with cushare.Reader(self.name, PATIENCE, **self.options) as second:
            return number_in(second.receive(PATIENCE)["array"])

    def recover(self):
        while True:
            discard_all(self.reader.receive)
            with contextlib.suppress(cushare.TimedOutError):
                return self.writer.drain(0.005)


class Request(Way):
    copy = True

    def open(self):
        options = {**self.options, "copy": self.copy}
        self.server = self.enter_context(cushare.Server(self.name, **options))
        self.client = self.enter_context(cushare.Client(self.name, PATIENCE, **options))

    def exchange(self, number):
        call = self.client.submit(self.library.full(number), PATIENCE)
        try:
            with self.server.receive(PATIENCE) as request:
                asked = request.value
                request.reply(asked)
            return asked, call.result(PATIENCE)
        except KeyboardInterrupt:
            call.cancel()
            raise

    def get(self, number):
        return self.exchange(number)[0]

    def recover(self):
        discard_all(self.server.receive)

    def held(self):
        return self.client.connection.held


class Reply(Request):
    def get(self, number):
        return self.exchange(number)[1]


class BorrowedReply(Reply):
    kind, copy, most_kept = "borrowed", False, 1


class Queue(Way):
    def open(self):
        self.queue = cushare.Queue(2)
        if self.library.name is None:
            buffer = functools.partial(cushare.Buffer.from_value, coherent=True, allow_mapped=True)
            plain = self.library.full
            self.library.full = functools.cache(lambda n: buffer(plain(n), **self.options).value)

    def get(self, number):
        self.queue.put(self.library.full(number), timeout=PATIENCE)
        return self.queue.get(timeout=PATIENCE)

    def recover(self):
        while self.queue.qsize() or not self.queue.empty():
            self.queue.get(timeout=PATIENCE)

    def held(self):
        return self.queue.qsize()


class BufferRead(Way):
    kind, max_copies = "block", 0

    def open(self):
        make = functools.partial(cushare.Buffer, SHAPE, "float32", max_copies=self.max_copies)
        self.made = self.enter_context(make(**self.options))
        self.made.share(self.name)
        # In the creator's own context, a handle would share its mapping.
        options = {**self.options, "device": cushare.Context(self.library.device)}
        self.opened = self.enter_context(cushare.Buffer.open(self.name, PATIENCE, **options))

    @contextlib.contextmanager
    def take(self, number):
        with self.made.write(PATIENCE) as array:
            fill(array, self.library.full(number))
        with self.opened.read(self.made.info.version, PATIENCE) as array:
            yield array

    def as_others_see(self):
        with self.made.read(0, PATIENCE) as array:
            return number_in(array)

    def held(self):
        return self.opened.connection.held


class CopiesRead(BufferRead):
    max_copies = 3


class BufferWrite(BufferRead):
    @contextlib.contextmanager
    def take(self, number):
        with self.made.write(PATIENCE) as array:
            fill(array, self.library.full(number))
            yield array


class Pool(Way):
    kind = "shared"

    def open(self):
        self.pool = self.enter_context(cushare.Pool(allow_mapped=True, **self.options))

    def get(self, number):
        self.made = self.pool.buffer(SHAPE, "float32")
        fill(self.made.value, self.library.full(number))
        ticket = self.made.ticket(ttl=PATIENCE)
        with cushare.Buffer.open_ticket(ticket, allow_mapped=True, **self.options) as opened:
            return opened.value

    def as_others_see(self):
        return number_in(self.made.value)


class Attached(Way):
    kind = "follows"

    def open(self):
        if self.library.name != "torch":
            pytest.skip("only PyTorch has modules")
        import cushare.torch

        torch, sample = self.library.module, self.library.full(0)
        self.model = torch.nn.Linear(*reversed(SHAPE), bias=False, device=sample.device)
        publish = functools.partial(cushare.torch.publish, device=self.library.device)
        self.publisher = self.enter_context(publish({"weight": sample}, self.name))
        self.weights = cushare.torch.attach(self.model, self.name, PATIENCE)
        self.callback(self.weights.close)

    def get(self, number):
        self.publisher.update({"weight": self.library.full(number)})
        with self.weights.current(self.publisher.buffer.info.version, PATIENCE):
            return self.model.weight[:]

    def as_others_see(self):
        with self.publisher.buffer.read(0, PATIENCE) as state:
            return number_in(state["weight"])


_sent = {}


def _make_and_keep(number, device):
    import support_torch

    _sent["tensor"] = support_torch.torch.full(SHAPE, float(number), device=device)
    return _sent["tensor"]


def _number_sent():
    return number_in(_sent["tensor"])


@functools.cache
def _other_process():
    import cushare.torch

    cushare.torch.install()
    return multiprocessing.get_context("spawn").Pool(1)


class Installed(Way):
    kind = "shared"

    def open(self):
        if self.library.name != "torch":
            pytest.skip("only PyTorch has install()")
        import support_torch

        if (self.library.device != "host") != support_torch.HAS_GPU:
            pytest.skip("CPU tensors stand in only where there is no GPU")
        self.place, self.synchronize = support_torch.DEVICE, support_torch.synchronize

    def get(self, number):
        return _other_process().apply_async(_make_and_keep, (number, self.place)).get(PATIENCE)

    def as_others_see(self):
        self.synchronize()
        return _other_process().apply_async(_number_sent).get(PATIENCE)


WAYS = [Channel, BorrowedValue, BorrowedFrame, Draft, ManyWriters, Job, Request, Reply]
WAYS += [BorrowedReply, Queue, BufferRead, CopiesRead, BufferWrite, Pool, Attached, Installed]
