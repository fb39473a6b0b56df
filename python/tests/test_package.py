"""The wheel, the probe, and the examples that need no GPU."""

import importlib.metadata
import json
import os
import re
import sys
from pathlib import Path

import cushare
import pytest
from support import EXAMPLES, program, run, simulated

PACKAGE = Path(cushare.__file__).resolve().parent


def test_it_is_an_installed_stable_abi_wheel():
    wheel = importlib.metadata.distribution("cushare")
    assert EXAMPLES.parents[1] / "python" not in PACKAGE.parents
    assert wheel.version == cushare.__version__
    assert "cp311-abi3" in wheel.read_text("WHEEL")
    assert not wheel.requires
    assert (PACKAGE / "py.typed").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_importing_loads_no_driver_and_only_bundled_libraries():
    environment = simulated("linux", LD_LIBRARY_PATH="")
    maps = run("-c", "import cushare; print(open('/proc/self/maps').read())", env=environment)
    assert not re.search("libcuda|torch|numpy", maps.replace(sys.prefix, ""))
    for library in re.findall(r"/\S*lib(?:uv|cjson)\.so\S*", maps):
        assert PACKAGE in Path(library).parents


def test_every_status_has_an_exception():
    header = (EXAMPLES.parents[1] / "include/cushare/cushare.h").read_text()
    enumeration = re.search(r"enum cushare_status \{(.*?)\}", header, re.DOTALL)[1]
    statuses = set(re.findall(r"(CUSHARE_\w+) =", enumeration))
    raised = {getattr(getattr(cushare, name), "status", "") for name in cushare.__all__}
    # Python never calls cushare_interrupt().
    assert statuses - raised == {"CUSHARE_OK", "CUSHARE_INTERRUPTED"}


@pytest.mark.parametrize(("profile", "selected"), [("linux", "vmm"), ("error-71", "staged")])
def test_probe(profile, selected):
    source = "report = cushare.probe(); print(report['schema'], report['selected'])"
    assert run(*program(source), env=simulated(profile, PATH="")) == f"1 {selected}\n"


def test_the_commands():
    command = "from cushare._tools import {0}; {0}()"
    report = run("-c", command.format("cushare_probe"), "--json", env=simulated("tcc"))
    assert json.loads(report)["selected"] == "ipc"
    assert cushare.__version__ in run("-c", command.format("cushare"), "--version")


def test_run_finds_the_helpers_in_the_package():
    command = "-c", "from cushare._tools import cushare; cushare()", "run", "--simulate=tcc"
    settings = dict(line.split("=", 1) for line in run(*command, "--print-env").splitlines())
    assert PACKAGE in Path(settings["CUSHARE_DRIVER"]).parents
    source = "print(cushare.probe()['selected'])"
    assert run(*command, sys.executable, *program(source)) == "ipc\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")
def test_the_preloaded_library_mends_an_export_with_only_bundled_libraries():
    export = EXAMPLES.parents[1] / "packaging" / "consumer" / "legacy_export.py"
    source = export.read_text() + "print(open('/proc/self/maps').read())"
    command = "-c", "from cushare._tools import cushare; cushare()", "run", "--simulate=vmm-only"
    maps = run(*command, sys.executable, "-c", source, env=os.environ | {"LD_LIBRARY_PATH": ""})
    libraries = re.findall(r"/\S*lib(?:uv|cjson|cushare_hooks)\.so\S*", maps)
    assert libraries and all(PACKAGE in Path(library).parents for library in libraries)


def test_without_a_driver_auto_is_the_host():
    source = """
        context = cushare.Context()
        try:
            cushare.Context(0)
        except cushare.NoDeviceError:
            print(context.device, bool(context.reason))
    """
    assert run(*program(source), env=os.environ | {"CUSHARE_DRIVER": "missing"}) == "host True\n"


def test_example_channel():
    output = run(EXAMPLES / "channel.py", env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert re.findall(r"step (\d) mean (\d)\.0", output) == [("0", "0"), ("1", "1"), ("2", "2")]
    assert output.count("task:") == 3


def test_example_jobs():
    assert sorted(run(EXAMPLES / "jobs.py").splitlines()) == ["done 0", "done 1", "done 2"]


def test_example_weights():
    assert run(EXAMPLES / "weights.py") == "version 2 [0.5, 0.5, 0.5]\n"


def test_example_exclusive_card():
    output = run(EXAMPLES / "exclusive_card.py", env=simulated("exclusive"))
    assert re.match(r"the GPU is taken: .*exclusive", output, re.IGNORECASE)
    assert output.endswith("received [0, 1, 2, 3]\ntransport: staged\n")
