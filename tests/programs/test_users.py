"""The tools as several users, and the systemd units of examples/services."""

import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from conftest import BUILD

SERVICES = Path(__file__).resolve().parents[2] / "examples" / "services"
UNITS = ("camera.service", "recorder.service")

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to play other users")


@pytest.fixture
def public(sh):
    """A folder that every user can write to, with the tools in it, which may be out of reach."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o1777)
        shutil.copy(BUILD / "bin/cushare", folder)
        (folder / "cushare").chmod(0o755)
        sh.environment |= {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "CUSHARE_DIR": f"{folder}/made/names",
            "CUSHARE_TRANSPORT": "host",
        }
        yield folder
        for process in sh.started:
            if process.returncode is None:
                sh.kill(process)


def tool(user, allowed):
    """The start of a command of that user, under the narrowest umask."""
    return (
        f"umask 077; exec setpriv --reuid {user} --regid 65534 --clear-groups "
        f"env CUSHARE_ALLOW_USERS={allowed} cushare"
    )


DAEMON = tool("daemon", "nobody,bin")
NOBODY = tool("nobody", "daemon,bin")
BIN = tool("bin", "daemon,nobody")


def listed(sh, start, key="entries"):
    return [entry["name"] for entry in json.loads(sh(f"{start} ls --json"))[key]]


def test_a_reader_follows_a_name_from_one_user_to_another(sh, public):
    reader = sh.start(f"{BIN} recv cam {public}/got --follow")
    got = public / "got"
    for count, start in enumerate((DAEMON, NOBODY, DAEMON), 1):
        os.mkfifo(public / f"feed{count}", 0o644)
        feed = os.open(public / f"feed{count}", os.O_RDWR)
        os.write(feed, b"x")
        writer = sh.start(f"{start} send cam <{public}/feed{count}")
        sh.eventually(lambda count=count: got.exists() and got.stat().st_size == count)
        user = "daemon" if start == DAEMON else "nobody"
        holder = f"(pid {writer.pid}, program cushare send, user {user})"
        assert holder in sh(f"{BIN} send cam /dev/null", 1)
        sh.kill(writer)
        os.close(feed)
    assert reader.poll() is None


def test_a_default_keeper_allows_whom_its_starter_does(sh, public):
    ticket = sh(f"{DAEMON} put - <<<kept").decode().strip()
    stranger = tool("sys", "daemon")
    assert "add sys to the peer's CUSHARE_ALLOW_USERS" in sh(f"{stranger} get {ticket}", 1)
    assert "cushare keeper --name" in sh(f"{stranger} put - <<<refused", 1)
    second = sh(f"{NOBODY} put - <<<added").decode().strip()
    assert sh(f"{NOBODY} get {ticket}") == b"kept\n"
    assert sh(f"{BIN} get {second}") == b"added\n"
    sh.eventually(lambda: not any((public / "made/names").iterdir()))


@pytest.mark.usefixtures("public")
def test_a_killed_keeper_is_replaced_by_another_users(sh):
    for start in (DAEMON, NOBODY):
        keeper = sh.start(f"{start} keeper --name store")
        sh.eventually(lambda: listed(sh, BIN, "keepers") == ["store"])
        ticket = sh(f"{BIN} put - --keeper store <<<kept").decode().strip()
        assert sh(f"{DAEMON} get {ticket}") == b"kept\n"
        ticket = sh(f"{BIN} put - --keeper store <<<lost").decode().strip()
        sh.kill(keeper)
        assert "the keeper that held the ticket has gone" in sh(f"{BIN} get {ticket}", 1)


def test_a_refusing_owner_is_listed(sh, public):
    owner = sh.start(f"{DAEMON} send cam /dev/zero --device host")
    sh.eventually((public / "made/names").exists)
    sh.eventually(lambda: json.loads(sh("cushare ls --json"))["unreachable"])
    (found,) = json.loads(sh("cushare ls --json"))["unreachable"]
    assert (found["name"], found["pid"], found["user"]) == ("cam", owner.pid, "daemon")
    assert b"CUSHARE_ALLOW_USERS" in sh("cushare ls 2>&1")


@pytest.mark.usefixtures("public")
def test_an_unknown_user_is_refused(sh):
    lines = ("CUSHARE_ALLOW_USERS=bin,deamon cushare ls", "cushare keeper --allow-users deamon")
    for line in lines:
        process = sh.start(line)
        assert 'no user here is named "deamon"' in process.communicate()[1].decode()
        assert process.returncode != 0


class Machine:
    """The example, installed in folders that each command's own mount namespace lays over ours."""

    MOUNTS = ("etc/passwd", "etc/group", "run", "var/lib", "usr/local/bin")

    def __init__(self, sh):
        self.sh = sh
        self.root = sh.folder / "root"
        sh("umask 022; mkdir -p root/{etc,run,var/lib,usr/local/bin}")
        sh("echo root:x:0:0::/:/bin/sh >root/etc/passwd; echo root:x:0: >root/etc/group")
        sh(f"install {BUILD}/bin/cushare root/usr/local/bin; chmod 644 root/etc/*")
        sh(f"systemd-sysusers --root {self.root} {SERVICES / 'sysusers.conf'}")
        sh(f"systemd-tmpfiles --root {self.root} --create {SERVICES / 'tmpfiles.conf'}")

    def inside(self, line):
        mounts = "".join(f"mount --bind {self.root}/{path} /{path}; " for path in self.MOUNTS)
        return f"exec unshare --mount sh -ec {shlex.quote(f'{mounts}cd /; {line}')}"

    def start(self, unit):
        """Does what systemd would with each setting, and fails for one that it does not know."""
        text = (SERVICES / unit).read_text().replace("\\\n", " ")
        section = text.split("[Service]\n")[1].split("\n\n")[0]
        settings = dict(line.split("=", 1) for line in section.splitlines())
        user = settings.pop("User")
        line = f"umask {settings.pop('UMask', '0022')}; "
        if state := settings.pop("StateDirectory", None):
            line += f"install -d -o {user} -g {user} /var/lib/{state}; "
        line += (
            f"exec setpriv --reuid {user} --regid {user} "
            f"--groups {settings.pop('SupplementaryGroups')} "
            f"env -i PATH=/usr/local/bin:/usr/bin:/bin {settings.pop('Environment')} "
            f"{settings.pop('ExecStart')}"
        )
        assert settings == {"Restart": "always"}
        return self.sh.start(self.inside(line))


@pytest.fixture
def machine(sh):
    programs = ("ffmpeg", "systemd-analyze", "systemd-sysusers", "systemd-tmpfiles")
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if sh.start("unshare --mount true").wait() != 0:
        pytest.skip("needs a mount namespace")
    return Machine(sh)


def test_systemd_accepts_the_units(sh, machine):
    units = " ".join(str(SERVICES / unit) for unit in UNITS)
    assert sh(machine.inside(f"systemd-analyze verify {units} 2>&1")) == b""


def test_the_services_meet_and_outlive_each_other(sh, machine):
    recording = machine.root / "var/lib/recorder/day.frames"
    picture_bytes = 320 * 240 * 3 // 2

    def size():
        return recording.stat().st_size if recording.exists() else 0

    running = {unit: machine.start(unit) for unit in reversed(UNITS)}
    for unit in (None, *UNITS):
        if unit:
            sh.kill(running[unit])
        before = size()
        if unit:
            running[unit] = machine.start(unit)
        # More than the frames that a dead camera can have left in flight.
        sh.eventually(lambda before=before: size() > before + 6 * picture_bytes)
        assert all(process.poll() is None for process in running.values())

    operator = "env -i CUSHARE_DIR=/run/cushare CUSHARE_ALLOW_USERS=camera /usr/local/bin/cushare"
    entries = json.loads(sh(machine.inside(f"{operator} ls --json")))["entries"]
    assert [(entry["name"], entry["readers"]) for entry in entries] == [("camera", 1)]
