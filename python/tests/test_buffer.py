"""Buffers and tickets."""

import time

import cushare
import numpy as np
import pytest
from support import PATIENCE, eventually, finish, on_host, posix_only, program, run, started

VALUES = np.arange(8, dtype=np.int32)


def test_a_new_buffer_is_zeros(device):
    with cushare.Buffer((2, 3), "float16", device=device, metadata=b"m") as buffer:
        assert (buffer.info.version, buffer.info.nbytes, buffer.metadata) == (0, 12, b"m")
        with pytest.raises(cushare.InvalidStateError, match="read"):
            buffer.__dlpack__()
        with buffer.read() as array:
            assert array.read_only
            np.testing.assert_array_equal(on_host(array), np.zeros((2, 3), "f2"), strict=True)


def test_a_structure_by_name_in_another_process(name, device):
    source = """
        with cushare.Buffer.open(sys.argv[1], arrays="numpy") as buffer, buffer.read(1) as value:
            print(value["a"].tolist(), value["b"][0].shape)
    """
    with cushare.Buffer.from_value({"a": VALUES[::4], "b": [VALUES[:0]]}, device=device) as buffer:
        buffer.share(name)
        assert run(*program(source), name) == "[0, 4] (0,)\n"
        buffer.wait_unshared(PATIENCE)


def test_versions():
    with (
        cushare.Buffer.from_value(VALUES, device="host") as owner,
        cushare.Buffer.open_ticket(owner.ticket(), arrays="numpy") as other,
    ):
        with pytest.raises(cushare.TimedOutError), other.read(2, 0.01):
            pass
        with other.read(), pytest.raises(cushare.TimedOutError), owner.write(0.01):
            pass
        with owner.write(PATIENCE):
            np.from_dlpack(owner)[0] = 9
        with other.read(2, PATIENCE) as array:
            assert (array[0], other.info.version) == (9, 2)


def test_a_failed_write_is_never_seen():
    with (
        cushare.Buffer.from_value(VALUES, arrays="numpy") as owner,
        cushare.Buffer.open_ticket(owner.ticket(), device="host") as other,
    ):
        with pytest.raises(ZeroDivisionError), owner.write() as array:
            array[0] = 9
            array[1] = 1 // 0
        with pytest.raises(cushare.IncompleteError), other.read(0, PATIENCE):
            pass


def test_closing_frees_the_name_while_arrays_live(name):
    with cushare.Buffer.from_value(VALUES, arrays="numpy", coherent=True) as buffer:
        buffer.share(name)
        array = buffer.value
    with cushare.Buffer(1, device="host") as successor:
        successor.share(name)
    np.testing.assert_array_equal(array, VALUES)


def test_coherent_holders_write_the_same_bytes():
    source = 'cushare.Buffer.open_ticket(sys.argv[1], arrays="numpy").value[1] = 5'
    with cushare.Buffer(2, "int64", device="host", coherent=True) as buffer:
        run(*program(source), buffer.ticket())
        assert memoryview(buffer).tolist() == [0, 5]


def test_a_durable_ticket_outlives_its_issuer_and_passes_through_a_holder(device):
    source = """
        import os
        buffer = cushare.Buffer.from_value(np.arange(3), device=sys.argv[1])
        print(buffer.ticket(durable=True, ttl=120), flush=True)
        os._exit(0)
    """
    ticket = run(*program(source), device)
    details = cushare.ticket_info(ticket)
    assert (details.durable, details.multiple_use, details.nbytes) == (True, False, 24)
    assert time.time() < details.expires <= time.time() + 120
    with cushare.Buffer.open_ticket(ticket, hold_only=True) as holder:
        with pytest.raises(cushare.InvalidStateError, match="hold-only"):
            holder.__dlpack__()
        onward = holder.ticket()
    with cushare.Buffer.open_ticket(onward, device=device) as buffer, buffer.read() as array:
        assert on_host(array).tolist() == [0, 1, 2]


@posix_only
def test_a_forked_child_is_refused_its_parents_arrays():
    source = """
        import os
        array = cushare.Buffer(4, device="host", coherent=True).value
        if os.fork() == 0:
            for use in (np.asarray, np.from_dlpack, cushare.Array.to_host):
                try:
                    print(bytes(use(array)))
                except cushare.ForkedError:
                    print("refused")
            sys.exit()
        print(os.wait()[1])
    """
    assert run(*program(source)) == "refused\n" * 3 + "0\n"


def test_a_named_keeper(name):
    source = "print(cushare.Buffer(4, device='host').ticket(durable=True, keeper=sys.argv[1]))"
    keeper = cushare.Context("host")
    keeper.start_keeper(name)
    with cushare.Buffer.open_ticket(run(*program(source), name), device="host") as buffer:
        assert buffer.info.nbytes == 4


def test_a_discarded_ticket_holds_nothing_even_if_the_discarder_dies_at_once():
    source = """
        import os
        context = cushare.Context("host")
        for ticket in (sys.argv[1], sys.argv[1], sys.argv[2]):
            cushare._native.discard_ticket(context._handle, ticket)
        cushare.Buffer.open_ticket(sys.argv[3], device=context)
        cushare._native.discard_ticket(context._handle, sys.argv[4])
        os._exit(0)
    """
    with cushare.Buffer(1, device="host") as buffer:
        run(*program(source), *(buffer.ticket() for _ in range(4)))
        buffer.wait_unshared(PATIENCE)


def test_a_ticket_for_a_range():
    with cushare.Buffer.from_value(VALUES, device="host") as buffer:
        part = cushare.Buffer.open_ticket(buffer.ticket(offset=8, nbytes=4), device="host")
        with part, part.read() as array:
            assert bytes(array) == VALUES[2].tobytes()


def test_tickets_that_do_not_open():
    def refusal(ticket):
        try:
            cushare.Buffer.open_ticket(ticket, device="host").close()
        except cushare.TicketError as error:
            return type(error)

    with cushare.Buffer(1, device="host") as buffer:
        used, revoked = buffer.ticket(), buffer.ticket()
        assert refusal(used[:-1]) is cushare.TicketInvalidError
        assert [refusal(used), refusal(used)] == [None, cushare.TicketUsedError]
        cushare.revoke_ticket(revoked)
        assert refusal(revoked) is cushare.TicketRevokedError
        brief = buffer.ticket(multiple_use=True, ttl=0.05)
        eventually(lambda: refusal(brief) is cushare.TicketExpiredError)


@pytest.mark.parametrize("max_copies", [0, 3])
def test_any_writer_lets_holders_take_turns(max_copies):
    source = """
        buffer = cushare.Buffer.open_ticket(sys.argv[1], arrays="numpy")
        with buffer.write(60, min_version=2) as array:
            array *= 10
        print(buffer.info.any_writer)
    """
    options = {"any_writer": True, "max_copies": max_copies, "arrays": "numpy"}
    with (
        cushare.Buffer.from_value(np.ones(2), **options) as buffer,
        started(*program(source), buffer.ticket()) as other,
    ):
        with buffer.write(PATIENCE) as array:
            array += 1
        with buffer.read(3, PATIENCE) as array:
            assert array.tolist() == [20, 20]
        assert finish(other)[0] == "True\n"


@pytest.mark.parametrize("max_copies", [0, 3])
def test_a_durable_name_and_a_hold_only_handle_for_any_number_of_copies(name, max_copies):
    source = """
        options = {"durable": True, "max_copies": int(sys.argv[2]), "arrays": "numpy"}
        with cushare.Buffer.from_value(np.arange(3), **options) as buffer:
            buffer.share(sys.argv[1])
    """
    run(*program(source), name, max_copies)
    with cushare.Buffer.open(name, PATIENCE, hold_only=True) as held:
        opened = cushare.Buffer.open_ticket(held.ticket(), device=cushare.Context("host"))
        with opened, opened.read(1, PATIENCE) as array:
            assert np.asarray(array).tolist() == [0, 1, 2]
    cushare.remove_buffer(name)
