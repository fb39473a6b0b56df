"""Processes of the release and of today meet, in each direction. scripts/test compat runs this."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

TIMEOUT = 60
BUILDS = {"old": os.environ["CUSHARE_RELEASE_BUILD"], "new": os.environ["CUSHARE_TEST_BUILD"]}
DATA = bytes(range(256)) * 64

both_directions = pytest.mark.parametrize(("owner", "visitor"), [("old", "new"), ("new", "old")])


class Tools:
    """Runs the `cushare` of either version, with the names in the test's own folder."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        (folder / "data").write_bytes(DATA)

    def start(self, version, *arguments):
        build = Path(BUILDS[version])
        environment = {"LD_LIBRARY_PATH": str(build / "lib"), "CUSHARE_DIR": str(self.folder / "n")}
        process = subprocess.Popen(
            [build / "bin" / "cushare", *arguments],
            cwd=self.folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.started.append(process)
        return process

    def run(self, version, *arguments, status=0):
        process = self.start(version, *arguments)
        output, errors = process.communicate(timeout=TIMEOUT)
        assert process.returncode == status, errors.decode()
        return output, errors.decode()

    def listing(self, version):
        return json.loads(self.run(version, "ls", "--json", "--timeout", str(TIMEOUT))[0])

    def start_listed(self, version, section, *arguments):
        process = self.start(version, *arguments)
        deadline = time.monotonic() + TIMEOUT
        while not self.listing(version)[section]:
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.02)
        return process

    def start_writer(self, version):
        return self.start_listed(version, "entries", "send", "frames", "data", "--device", "host")

    def start_keeper(self, version):
        """Gives the process, and a ticket for the data that it holds."""
        keeper = self.start_listed(version, "keepers", "keeper", "--name", "k")
        ticket, _ = self.run(version, "put", "data", "--keeper", "k", "--device", "host")
        return keeper, ticket.decode().strip()


@pytest.fixture
def tools(tmp_path_factory):
    made = Tools(tmp_path_factory.mktemp("v"))
    yield made
    for process in made.started:
        if process.returncode is None:
            process.kill()
            process.communicate()


@both_directions
def test_a_writer_refuses_another_version_and_goes_on(tools, owner, visitor):
    writer = tools.start_writer(owner)
    _, errors = tools.run(visitor, "recv", "frames", "got", "--device", "host", "--json", status=1)
    summary = json.loads(errors.splitlines()[-1])
    assert summary["status"] == "CUSHARE_PROTOCOL"
    assert "protocols 1 and 2; restart the older process" in summary["error"]

    assert tools.run(owner, "recv", "frames", "--device", "host")[0] == DATA
    writer.communicate(timeout=TIMEOUT)
    assert writer.returncode == 0


@both_directions
def test_a_keeper_refuses_another_version_and_keeps_what_it_holds(tools, owner, visitor):
    _, ticket = tools.start_keeper(owner)
    _, errors = tools.run(visitor, "put", "data", "--keeper", "k", "--device", "host", status=1)
    assert "keeper, first save what it holds with the older tools, and then stop it" in errors
    tools.run(visitor, "get", ticket, "--device", "host", status=1)
    assert tools.run(owner, "get", ticket, "--device", "host")[0] == DATA


def test_ls_names_the_processes_of_the_release(tools):
    writer = tools.start_writer("old")
    keeper, ticket = tools.start_keeper("old")
    listing = tools.listing("new")
    assert sorted(listing["other_versions"]) == sorted([writer.pid, keeper.pid])
    assert (listing["entries"], listing["keepers"], listing["unanswered"]) == ([], [], 0)
    _, errors = tools.run("new", "ls", "--timeout", str(TIMEOUT))
    assert f"process {keeper.pid} runs another version" in errors
    assert "No live channels or named buffers of this version" in errors

    assert tools.run("old", "recv", "frames", "--device", "host")[0] == DATA
    assert tools.run("old", "get", ticket, "--device", "host")[0] == DATA


def test_the_ls_of_the_release_harms_nothing(tools):
    tools.start_writer("new")
    assert tools.listing("old")["unanswered"] == 1
    assert tools.run("new", "recv", "frames", "--device", "host")[0] == DATA
