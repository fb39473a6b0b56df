"""The defaults take ordinary work, and memory comes back."""

import threading

import cushare
import numpy as np
import pytest
from support import PATIENCE, channel, eventually


def test_a_state_dict_of_thousands_of_tensors_is_sent():
    state = {f"model.layers.{i}.attention.weight": np.full((2, 3), i) for i in range(3000)}
    with channel(arrays="numpy") as (writer, reader):
        writer.send(state, PATIENCE)
        got = reader.receive(PATIENCE)
        assert list(got) == list(state)
        assert all((got[key] == state[key]).all() for key in state)


@pytest.mark.parametrize("trim_after", [None, 0.02])
def test_a_ring_is_trimmed(name, trim_after):
    with cushare.Writer(name, device="host", trim_after=trim_after, max_slots=4) as writer:
        assert writer.info.memory_bytes == 4 << 16
        writer.send(np.zeros(1 << 20))
        if trim_after is None:
            assert writer.info.memory_bytes >= 32 << 20
            writer.trim()
        eventually(lambda: writer.info.memory_bytes == 4 << 16)


def test_a_read_only_coherent_buffer_gives_read_only_arrays():
    made = cushare.Buffer(4, coherent=True, arrays="numpy")
    opened = cushare.Buffer.open_ticket(made.ticket(), read_only=True, arrays="numpy")
    made.value[:] = 5
    assert list(opened.value) == [5] * 4
    assert not opened.value.flags.writeable


def test_the_read_loop_keeps_up_with_jax(name):
    jax = pytest.importorskip("jax", reason="needs JAX")
    device = "host" if jax.default_backend() == "cpu" else 0
    step = jax.jit(lambda total, x: total + jax.numpy.tanh(x @ x @ x @ x).min())

    def write():
        with cushare.Writer(name, device=device) as writer:
            writer.wait_readers(1, PATIENCE)
            for _ in range(40):
                writer.send(np.ones((512, 512), np.float32), PATIENCE)

    thread = threading.Thread(target=write)
    thread.start()
    total = 0.0
    with cushare.Reader(name, PATIENCE, device=device, arrays="jax") as reader:
        for x in reader:
            total = step(total, x)
    thread.join()
    assert total == pytest.approx(40)
