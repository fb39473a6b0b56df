"""Buffers with several copies, and ties."""

import cushare
import numpy as np
import pytest
from support import PATIENCE, on_host


def test_an_array_that_appears_twice_is_stored_once(device):
    weight, turned = np.arange(100_000), np.arange(6).reshape(2, 3).T
    value = {"embed": weight, "head": weight[:], "turned": [turned, turned], "same": weight.copy()}
    with cushare.Buffer.from_value(value, device=device) as buffer, buffer.read() as got:
        assert got["embed"].address == got["head"].address != got["same"].address
        assert got["turned"][0].address == got["turned"][1].address
        assert (on_host(got["turned"][1]) == turned).all()
        assert buffer.info.nbytes < 3 * weight.nbytes


def test_a_write_does_not_wait_for_a_read(name):
    with cushare.Buffer(4, "int32", max_copies=3, arrays="numpy") as writer:
        writer.share(name)
        with cushare.Buffer.open(name, PATIENCE, arrays="numpy") as reader:
            with reader.read() as old:
                for index in range(4):
                    with writer.write(0) as new:
                        new[index] = index + 1
                assert not old.any()
            with pytest.raises(KeyError), writer.write(overwrite=True) as new:
                new[:] = 9
                raise KeyError
            with reader.read() as last:
                assert (last.tolist(), reader.info.version) == ([1, 2, 3, 4], 4)


def test_a_durable_name_is_taken_over_and_removed(name, device):
    with cushare.Buffer.from_value(
        np.arange(5), max_copies=2, durable=True, device=device
    ) as first:
        first.share(name)
    try:
        with cushare.Buffer.open(name, PATIENCE, take_over=True, device=device) as second:
            with second.write() as value:
                assert on_host(value).tolist() == [0, 1, 2, 3, 4]
            assert (second.info.version, second.info.durable) == (2, True)
    finally:
        cushare.remove_buffer(name)
    with pytest.raises(cushare.NotFoundError):
        cushare.Buffer.open(name, 0)
