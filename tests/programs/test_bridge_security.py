"""What cushare-bridge shows to the network, and to those who lack its key."""

import contextlib
import os
import shutil
import socket
import ssl
import stat
import struct
import tempfile
import threading
from pathlib import Path

import pytest
from conftest import BUILD, PATIENCE
from machines import BOTH_MODES, PULLING, await_line, port_of

FRAME_BYTES = 100_000


def spawn(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def read_records(source):
    """Gives whole TLS records, until the stream ends."""
    with contextlib.suppress(OSError):
        while len(head := source.recv(5, socket.MSG_WAITALL)) == 5:
            yield head + source.recv(int.from_bytes(head[3:], "big"), socket.MSG_WAITALL)


class Forwarder:
    """Carries one connection to the server, as `ssh -L` does. `change` edits its records."""

    def __init__(self, listener, server, change=iter):
        self.listener, self.server = listener, server
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self.from_puller = []
        self.over = threading.Event()
        spawn(self.run, change)

    @classmethod
    def between(cls, net, change=iter):
        with net.inside(PULLING):
            listener = socket.create_server(("127.0.0.1", 0))
            return cls(listener, socket.create_connection((net.host, net.port)), change)

    @staticmethod
    def carry(records, sink, kept):
        with contextlib.suppress(OSError):
            for record in records:
                kept.append(record)
                sink.sendall(record)
            sink.shutdown(socket.SHUT_WR)

    def run(self, change):
        with self.listener, self.listener.accept()[0] as puller, self.server:
            spawn(self.carry, change(read_records(self.server)), puller, [])
            self.carry(read_records(puller), self.server, self.from_puller)
            self.over.set()


def capture(net):
    with net.inside(PULLING):
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
        tap.bind(("wire", 3))
    tap.setsockopt(socket.SOL_SOCKET, 33, 64 << 20)  # SO_RCVBUFFORCE, so that none is dropped
    tap.setblocking(False)
    return tap


def captured_ip_packets(tap):
    with tap, contextlib.suppress(BlockingIOError):
        while True:
            packet, address = tap.recvfrom(1 << 17)
            if address[1] == 0x800:
                yield packet


def ports_of(packet):
    return struct.unpack_from(">HH", packet, (packet[0] & 15) * 4)


@BOTH_MODES
def test_one_port_is_open_and_nothing_on_the_wire_can_be_read(sh, net):
    """UCX fails each of these checks, which shows that they can fail."""
    net.need_namespaces()
    secret, name = b"private weights ", "a-name-worth-hiding"
    Path("in").write_bytes(secret * (1 << 18))
    tap = capture(net)
    net.serve(name)
    puller = net.pull(name)
    sh.start("(cat in; sleep 60) | " + net.serving(f"cushare send {name}"))
    sh.start(net.pulling(f"cushare recv {name} out"))
    await_line(puller, b"pulling from")
    sh.eventually(lambda: Path("out").exists() and Path("out").stat().st_size == 4 << 20)
    listening = [
        [line.split()[4].decode() for line in sh(side("ss -Htuwln")).splitlines()]
        for side in (net.serving, net.pulling)
    ]
    packets = list(captured_ip_packets(tap))
    assert sum(map(len, packets)) > 4 << 20
    assert not any(name.encode() in packet for packet in packets)
    is_safe = not net.mode
    assert (listening == [[f"{net.host}:{net.port}"], []]) == is_safe
    assert all(net.port in ports_of(packet) for packet in packets) == is_safe
    assert any(secret[:8] in packet for packet in packets) != is_safe


def test_ucx_listens_only_on_the_chosen_interface(sh, net):
    net.need_namespaces()
    server = sh.start(net.serving("cushare-bridge serve --trusted-network a"))
    assert b"127.0.0.1:7471" in server.stderr.readline()
    net.send_for_ever()
    sh.start(net.serving("cushare-bridge pull --trusted-network 7471 a --as b"))
    sh.start(net.serving("cushare recv b /dev/null"))
    await_line(server, b"tcp/lo")
    addresses = [line.split()[3] for line in sh(net.serving("ss -Htln")).splitlines()]
    assert len(addresses) > 1
    assert all(address.startswith(b"127.0.0.1:") for address in addresses)


def test_ucx_needs_the_option_on_both_sides(sh, net):
    net.serve()
    assert "only the puller has --trusted-network" in sh.finish(net.pull("a --trusted-network"), 1)
    net.serve("--trusted-network a")
    net.send_for_ever()
    await_line(net.pull("a --readers 0"), b"over TLS")
    assert len(sh(net.serving("ss -Htln")).splitlines()) == 2 or not net.spaces


def flip_a_bit(record):
    return record[:-100] + bytes([record[-100] ^ 1]) + record[-99:]


TAMPERING = {
    "altered": lambda record, rest: [flip_a_bit(record)],
    "replayed": lambda record, rest: [record, record],
    "reordered": lambda record, rest: [next(rest), record],
    "dropped": lambda record, rest: [],
    "cut": lambda record, rest: [],
    "cut in a record": lambda record, rest: [record[:1000]],
}


@pytest.mark.parametrize("fault", TAMPERING)
def test_a_tampered_stream_is_a_named_error_and_no_wrong_frame(sh, net, fault):
    def change(records):
        passed = 0
        for record in records:
            passed += len(record)
            if passed > 5.5 * FRAME_BYTES and len(record) > 16000:
                yield from TAMPERING[fault](record, records)
                break
            yield record
        yield from () if "cut" in fault else records

    data = os.urandom(20 * FRAME_BYTES)
    Path("in").write_bytes(data)
    net.serve()
    puller = net.pull(address=Forwarder.between(net, change).address)
    sender = sh.start(net.serving(f"cushare send a in --frame-bytes {FRAME_BYTES}"))
    assert "incomplete" in sh(net.pulling("cushare recv a out"), 1)
    assert Path("out").read_bytes() == data[: 5 * FRAME_BYTES]
    cause = "the link is cut" if "cut" in fault else "the stream was altered or replayed"
    assert f"CUSHARE_PEER_LOST: {cause}" in sh.finish(puller, 1)
    assert "reader died" in sh.finish(sender, 1)


def test_a_whole_connection_cannot_be_replayed_to_either_side(sh, net):
    from_server = []

    def keep(records):
        for record in records:
            from_server.append(record)
            yield record

    net.serve()
    forwarder = Forwarder.between(net, keep)
    puller = net.pull(address=forwarder.address)
    sh.start("echo once | " + net.serving("cushare send a"))
    assert sh(net.pulling("cushare recv a")) == b"once\n"
    sh.finish(puller)
    assert forwarder.over.wait(PATIENCE)

    with net.inside(PULLING), socket.create_connection((net.host, net.port)) as replayer:
        replayer.sendall(b"".join(forwarder.from_puller))
        await_line(net.server, b"the handshake was altered or replayed")
    with net.inside(PULLING), socket.create_server(("127.0.0.1", 0)) as listener:
        puller = net.pull(address=f"127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as victim:
            victim.sendall(b"".join(from_server))
            errors = sh.finish(puller, 1)
    assert "CUSHARE_PROTOCOL" in errors
    assert "pulling from" not in errors


def test_a_server_with_a_certificate_and_no_key_is_refused(sh, net):
    sh("openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout pem -out pem")
    impostor = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    impostor.load_cert_chain("pem")
    with net.inside(PULLING), socket.create_server(("127.0.0.1", 0)) as listener:
        puller = net.pull(address=f"127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
            impostor.wrap_socket(listener.accept()[0], server_side=True)
    assert "no cushare-bridge" in sh.finish(puller, 1)


def test_strangers_get_nothing(sh, net):
    sh("cushare-bridge key wrong")
    net.serve()
    net.send_for_ever("--readers 0")
    assert "DENIED: the two sides have different keys" in sh.finish(net.pull(key="--key wrong"), 1)
    await_line(net.server, b"DENIED: the two sides have different keys")
    assert "--key" in sh.finish(net.pull(key=""), 1)
    assert "not among the names" in sh.finish(net.pull("b"), 1)
    assert "--max-bytes" in sh.finish(net.pull("a --readers 0 --max-bytes 1000"), 1)
    assert "needs --key" in sh(net.serving("cushare-bridge serve --listen 0.0.0.0:0 a"), 1)


def test_without_a_key_only_the_same_user_is_served(sh):
    if os.geteuid() != 0:
        pytest.skip("needs root, to play another user")
    server = sh.start("cushare-bridge serve --listen 0 a")
    port = port_of(server)
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 65534, 65534)
        for file in (BUILD / "bin/cushare-bridge", *BUILD.glob("lib/libcushare.so*")):
            shutil.copy(file, folder)
        nobody = (
            f"setpriv --reuid 65534 --regid 65534 --clear-groups env CUSHARE_DIR={folder}/names "
            f"LD_LIBRARY_PATH={folder} {folder}/cushare-bridge"
        )
        assert "DENIED: the server belongs to user 0" in sh(f"{nobody} pull {port} a", 1)
        listener = socket.create_server(("127.0.0.1", 0))
        tunnel = Forwarder(listener, socket.create_connection(("127.0.0.1", port)))
        assert "DENIED" in sh(f"{nobody} pull {tunnel.address} a", 1)
        theirs = port_of(sh.start(f"{nobody} serve --listen 0 a"))
        assert "belongs to user 65534" in sh(f"cushare-bridge pull {theirs} a", 1)

    for served, key_bytes in ((port, 32), (theirs, 0)):
        with socket.socket(socket.AF_UNIX) as asker:
            asker.connect(f"\0cushare_bridge_key 127.0.0.1:{served}".ljust(108, "\0"))
            assert len(asker.recv(100)) == key_bytes
    sh.start(f"cushare-bridge pull {port} a --as b")
    sh.start("echo mine | cushare send a")
    assert sh("cushare recv b") == b"mine\n"


def test_a_new_key_is_private_and_replaces_nothing(sh):
    sh("umask 0; cushare-bridge key one && cushare-bridge key other")
    text = Path("one").read_text()
    assert len(bytes.fromhex(text)) == 32
    assert text != Path("other").read_text()
    assert stat.S_IMODE(Path("one").stat().st_mode) == 0o600
    assert "exists" in sh("cushare-bridge key one", 1)
    assert Path("one").read_text() == text
    assert "new file" in sh("cushare-bridge key", 2)
    for path in ("/dev/null", "/dev/zero", "<(printf 'short%40s')", "<(head -c 99 /dev/zero)"):
        assert "16 to 4096 bytes" in sh(f"cushare-bridge serve --key {path} a", 1)
    assert "Is a directory" in sh("cushare-bridge serve --key . a", 1)


def test_a_text_key_survives_being_copied(sh, net):
    text = Path("key").read_text().strip()
    net.serve()
    copies = [(text + end).encode() for end in ("", "\n", "\r\n", "\r", " \n\n")]
    copies += [f"{text[:40]}\r\n{text[40:]}\r\n".encode(code) for code in ("utf-8-sig", "utf-16")]
    for copy in [*copies, text[1:].encode()]:
        Path("copy").write_bytes(copy)
        errors = sh.finish(net.pull("b", key="--key copy"), 1)
        assert ("not among the names" if copy in copies else "different keys") in errors


def test_nonsense_and_release_1_1_are_named_and_do_not_stop_the_server(sh):
    server = sh.start("cushare-bridge serve --listen 0 --timeout 1 a")
    port = port_of(server)
    for sent, words in (
        (b"GET / HTTP/1.1\r\n\r\n", b"no cushare-bridge"),
        (b"cushare-bridge1\n" + bytes(32), b"run the same release on both sides"),
        (b"\x16\x03\x01", b"did not prove the key in time"),
    ):
        with socket.create_connection(("127.0.0.1", port)) as stranger:
            stranger.sendall(sent)
            assert words in server.stderr.readline()
    assert server.poll() is None


def test_a_stranger_that_keeps_talking_is_dropped_in_time(sh):
    port = port_of(sh.start("cushare-bridge serve --listen 0 --timeout 1 a"))
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"\x16\x03\x01\x3f\xff")
        with pytest.raises(ConnectionError):
            sh.eventually(lambda: not stranger.send(b"\x01"))


@pytest.mark.parametrize("descriptors", [1024, 64])
def test_idle_strangers_cost_no_process_and_keep_no_puller_out(sh, descriptors):
    serve = "exec cushare-bridge serve --listen 0 --timeout 60 a"
    server = sh.start(f"ulimit -n {descriptors}; {serve}")
    port = port_of(server)
    with contextlib.ExitStack() as stack:
        strangers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
            for _ in range(600)
        ]
        assert strangers[600 - 256 - 1].recv(1) == b""
        assert len(os.listdir(f"/proc/{server.pid}/fd")) < 256 + 20
        assert sh(f"ps -o pid= --ppid {server.pid} || true") == b""
        sh.start(f"cushare-bridge pull {port} a --as b --device host")
        sh.start("echo through | cushare send a --device host")
        assert sh("cushare recv b --device host") == b"through\n"
    server.kill()
    assert len(server.communicate()[1].splitlines()) < 100
