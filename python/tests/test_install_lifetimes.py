"""Under install(), what becomes of a tensor when its sender, its receiver or its queue goes."""

import contextlib
import gc
import pickle
import time

import cushare
import pytest
from support import PATIENCE, eventually, shared_host_bytes
from support_torch import (
    block_count,
    cuda,
    descriptor_count,
    filled,
    spare_count,
    spawn,
    synchronize,
    torch,
)

# isort: split
import cushare.torch
from cushare.torch._manifest import ENCODED, Manifest

SMALL, LARGE = 4, 1 << 20


@pytest.fixture(autouse=True)
def nothing_is_left():
    cushare.torch.install()
    yield
    eventually(lambda: block_count() == 0 and spare_count() == 0)


@contextlib.contextmanager
def running(target, *arguments):
    process = spawn.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def run(target, *arguments):
    with running(target, *arguments) as process:
        process.join(PATIENCE)
        assert process.exitcode == 0


def ends(tensor):
    return tensor[0].item(), tensor[-1].item()


def put_then_change(queue):
    tensors = [filled(count, 1) for count in (SMALL, LARGE, LARGE)]
    for tensor in tensors:
        queue.put((tensor, tensor[1:]))
    for value, tensor in enumerate(tensors):
        tensor.fill_(value)
    synchronize()


def add_one(tensor):
    tensor += 1
    synchronize()


def test_tensors_outlive_a_sender_that_exits():
    queue = spawn.Queue()
    run(put_then_change, queue)
    received = [queue.get(timeout=PATIENCE) for _ in range(3)]
    assert [ends(whole) for whole, _ in received] == [(0, 0), (1, 1), (2, 2)]
    assert all(whole.untyped_storage() is part.untyped_storage() for whole, part in received)
    run(add_one, received[1][0])
    assert ends(received[1][1]) == (2, 2)


def send_and_stay(pipe, most_saved_bytes):
    spares = cushare.torch._spares
    spares._MOST_SAVED_BYTES = most_saved_bytes
    pipe.send(filled(SMALL, 1))
    pipe.send(filled(LARGE, 2))
    while most_saved_bytes and not spares._saved_bytes:
        time.sleep(0.5)
    time.sleep(1.5)
    pipe.recv_bytes()
    pipe.close()
    time.sleep(PATIENCE)


@pytest.mark.parametrize("has_room", [True, False])
def test_a_killed_sender_leaves_a_tensor_or_a_named_error(has_room):
    near, far = spawn.Pipe()
    with running(send_and_stay, far, has_room << 30):
        far.close()
        messages = [near.recv_bytes(), near.recv_bytes()]
        near.send_bytes(b"")
        with pytest.raises(EOFError):
            near.recv_bytes()
    assert ends(pickle.loads(messages[0])) == (1, 1)
    if has_room:
        assert ends(pickle.loads(messages[1])) == (2, 2)
    else:
        with pytest.raises(cushare.PeerLostError, match="sender ended before"):
            pickle.loads(messages[1])


def send_on_request(pipe):
    for count, value in iter(pipe.recv, None):
        pipe.send(filled(count, value))


def request(pipe, count, value):
    pipe.send((count, value))
    return pipe.recv_bytes()


def spare_of(message):
    return Manifest.decode(ENCODED.search(message)[0]).spare


@pytest.mark.parametrize("is_killed", [True, False])
def test_waiting_tensors_have_their_own_bytes_in_reused_spares(is_killed):
    near, far = spawn.Pipe()
    with running(send_on_request, far) as sender:
        received, kept = [], []
        for value in range(200):
            received.append(request(near, SMALL, value))
            kept.append(pickle.loads(received[-1]))
        assert [ends(tensor) for tensor in kept] == [(n, n) for n in range(200)]
        del kept
        waiting = [request(near, SMALL, value) for value in range(200, 230)]
        assert len(set(map(spare_of, received))) < 100
        # A second reading neither gets a later message's bytes, nor discards its spare.
        for message in received:
            with pytest.raises(cushare.TicketError, match="received already"):
                pickle.loads(message)
        if not is_killed:
            near.send(None)
            sender.join(PATIENCE)
    assert [ends(pickle.loads(each)) for each in waiting] == [(n, n) for n in range(200, 230)]


def test_a_large_tensor_is_saved_in_a_reused_spare():
    near, far = spawn.Pipe()
    with running(send_on_request, far) as sender:
        for value in range(5):
            assert ends(pickle.loads(request(near, LARGE, value))) == (value, value)
        waiting = request(near, LARGE, 5)
        near.send(None)
        sender.join(PATIENCE)
    assert ends(pickle.loads(waiting)) == (5, 5)


def report_spares(pipe):
    spares = cushare.torch._spares
    pipe.send(filled(LARGE, 1))
    pipe.recv()
    eventually(lambda: not spares._reusable)
    pipe.send(spares._saved_bytes)
    pipe.recv()


def test_a_tensor_that_the_receiver_keeps_has_no_spare():
    near, far = spawn.Pipe()
    with running(report_spares, far):
        tensor = near.recv()
        near.send(None)
        assert near.poll(PATIENCE)
        assert near.recv() == 0
        eventually(lambda: not cushare.torch._spares._opened)
        assert ends(tensor) == (1, 1)


def put_neighbours(queue):
    queue.put([filled(count, n) for n, count in enumerate([3, 200, 9000, 9000, 1, 5000] * 5)])


def test_each_neighbour_has_its_own_part_of_the_spare():
    queue = spawn.Queue()
    run(put_neighbours, queue)
    tensors = queue.get(timeout=PATIENCE)
    assert [tensor.unique().tolist() for tensor in tensors] == [[n] for n in range(30)]


def send_and_wait(pipe):
    pipe.send(filled(LARGE, 1))
    pipe.recv()


def test_a_tensor_is_sent_on_after_its_owner_has_gone():
    near, far = spawn.Pipe()
    with running(send_and_wait, far):
        tensor = near.recv()
    with spawn.Pool(1) as pool:
        pool.apply_async(add_one, (tensor,)).get(PATIENCE)
    assert ends(tensor) == (2, 2)


def receive_late(pipe, signal):
    signal.recv()
    signal.send(ends(pipe.recv()))


def test_a_tensor_on_its_way_on_survives_its_owner():
    (near, far), (onward, inbox), (signal, theirs) = spawn.Pipe(), spawn.Pipe(), spawn.Pipe()
    with running(receive_late, inbox, theirs):
        with running(send_and_wait, far):
            onward.send(near.recv())
        signal.send(None)
        assert signal.poll(PATIENCE)
        assert signal.recv() == (1, 1)


def test_a_tensor_that_is_passed_on_waits_for_a_late_receiver():
    (near, far), (onward, inbox), (signal, theirs) = spawn.Pipe(), spawn.Pipe(), spawn.Pipe()
    with running(receive_late, inbox, theirs), running(send_and_wait, far):
        onward.send(near.recv())
        time.sleep(0.3)
        signal.send(None)
        assert signal.poll(PATIENCE)
        assert signal.recv() == (1, 1)


def shelve(shelf, queue):
    shelf["large"] = filled(LARGE, 5)
    queue.put(cuda(1, 2))


def test_a_manager_keeps_tensors_whose_sender_has_gone():
    with spawn.Manager() as manager:
        shelf, queue = manager.dict(), manager.Queue()
        run(shelve, shelf, queue)
        assert queue.get().tolist() == [1, 2]
        for _ in range(2):
            assert ends(shelf["large"]) == (5, 5)
        assert shelf["large"].untyped_storage() is shelf["large"].untyped_storage()


def hold(pipe):
    tensor = pipe.recv()
    pipe.send(ends(tensor))
    pipe.recv()


def test_memory_comes_back_from_a_killed_receiver():
    near, far = spawn.Pipe()
    with running(hold, far):
        near.send(tensor := filled(LARGE, 7))
        assert near.recv() == (7, 7)
        del tensor
        time.sleep(0.3)
        assert block_count() == 1
    eventually(lambda: block_count() == 0)


def test_tensors_go_with_their_queue():
    queue = spawn.Queue()
    run(put_then_change, queue)
    queue.put(filled(LARGE, 1))
    time.sleep(0.3)
    assert block_count() == 1
    assert spare_count() > 0
    del queue
    eventually(lambda: block_count() == 0 and spare_count() == 0)


def get_late(queue, signal):
    signal.recv()
    signal.send(ends(queue.get()))


def test_a_queue_lasts_while_a_child_has_it():
    queue, (signal, theirs) = spawn.Queue(), spawn.Pipe()
    with running(get_late, queue, theirs):
        queue.put(filled(LARGE, 3))
        del queue
        gc.collect()
        time.sleep(0.3)
        signal.send(None)
        assert signal.poll(PATIENCE)
        assert signal.recv() == (3, 3)


class LargeSamples(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return filled(4 * LARGE, index)


def test_leaving_a_data_loader_early_keeps_nothing():
    loader = torch.utils.data.DataLoader(
        LargeSamples(), batch_size=None, num_workers=2, multiprocessing_context=spawn
    )
    for index, sample in enumerate(loader):
        assert ends(sample) == (index, index)
        if index == 2:
            time.sleep(1.5)
            break
    del sample
    eventually(lambda: shared_host_bytes() < 8 << 20)


def put_many(queue, signal):
    for value in range(1500):
        queue.put(filled(30_000, value))
    signal.recv()


def test_a_receiver_keeps_more_tensors_than_it_has_descriptors():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    queue, (_, theirs) = spawn.Queue(8), spawn.Pipe()
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        with running(put_many, queue, theirs):
            kept = [queue.get(timeout=PATIENCE)]
            before = descriptor_count()
            kept += [queue.get(timeout=PATIENCE) for _ in range(1499)]
            assert descriptor_count() < before + 32
            assert [tensor[-1].item() for tensor in kept] == list(range(1500))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
