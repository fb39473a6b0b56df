"""`cushare run` on Linux: what it leaves as it was, the preloads, and the site folder."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD

HELPERS = BUILD / "lib" / "cushare"
PRELOAD = HELPERS / "libcushare_preload.so"
SIMULATOR = HELPERS / "simulator" / "libcuda.so.1"

# This prints what a legacy export returns. It is linked with the driver, and loads nothing itself.
LINKED_PROGRAM = """
#include <stdio.h>
int cuInit(unsigned), cuCtxCreate_v2(void **, unsigned, int), cuMemAlloc_v2(void **, size_t),
    cuIpcGetMemHandle(char *, void *);
int main(void) {
    void *context, *memory;
    char handle[64];
    return cuInit(0) || cuCtxCreate_v2(&context, 0, 0) || cuMemAlloc_v2(&memory, 1) ||
           printf("%d", cuIpcGetMemHandle(handle, memory)) < 0;
}
"""


def variables(sh, line):
    return dict(each.split("=", 1) for each in sh(line).decode().splitlines())


@pytest.fixture(autouse=True)
def plain_environment(sh):
    for name in ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH", "CUSHARE_MEND"):
        sh.environment.pop(name, None)
    sh.environment["CUDA_VISIBLE_DEVICES"] = "0"


@pytest.fixture
def real_driver(sh):
    """A copy of the simulator on the library path plays the machine's own driver."""
    Path("real").mkdir()
    shutil.copy(SIMULATOR, "real")
    sh.environment["LD_LIBRARY_PATH"] = str(Path("real").resolve())


@pytest.fixture
def linked(sh):
    Path("linked.c").write_text(LINKED_PROGRAM)
    sh(f"cc linked.c -L{SIMULATOR.parent} -l:libcuda.so.1 -o linked")


def installed_in(folder):
    Path(folder, "bin").mkdir(parents=True)
    shutil.copy(BUILD / "bin" / "cushare", Path(folder, "bin"))
    shutil.copytree(HELPERS, Path(folder, "lib", "cushare"))
    return f"'{folder}/bin/cushare'"


def test_the_program_takes_the_commands_place(sh):
    first, second = sh("echo $$; exec cushare run sh -c 'echo $$'").split()
    assert first == second
    sh("cushare run -- sh -c 'exit 9'", 9)
    sh("exec cushare run sh -c 'kill -TERM $$'", -signal.SIGTERM)


@pytest.mark.parametrize("before", [":", "trap '' PIPE XFSZ", "exec <&-"])
def test_signals_and_descriptors_are_as_without_it(sh, before):
    show = "grep -E 'Sig(Ign|Blk)' /proc/self/status; {0} ls /proc/self/fd"
    expected = sh(f"{before}; " + show.format(""))
    command = "cushare run --simulate linux"
    assert sh(f"{before}; {command} " + show.format(command)) == expected


def test_the_users_lists_are_kept_and_nesting_adds_nothing(sh):
    own = "LD_PRELOAD='libm.so.6 libdl.so.2' PYTHONPATH=:b LD_LIBRARY_PATH=/c:/d"
    run = "cushare run --simulate wddm"
    once = variables(sh, f"{own} {run} --print-env")
    assert once == {
        "CUSHARE_MEND": "all",
        "CUSHARE_SIM": "wddm",
        "CUSHARE_SIM_FRONT": "",
        "CUSHARE_DRIVER": str(SIMULATOR),
        "LD_PRELOAD": f"libm.so.6 libdl.so.2:{PRELOAD}",
        "PYTHONPATH": f"{HELPERS}/site::b",
        "LD_LIBRARY_PATH": f"{SIMULATOR.parent}:/c:/d",
    }
    assert variables(sh, f"{own} {run} {installed_in('other')} run {run} --print-env") == once


def test_the_printed_environment_works_without_the_command(sh, linked):
    assert sh("env $(cushare run --mend none --simulate error-71 --print-env) ./linked") == b"71"
    assert PRELOAD.name in sh("env $(cushare run --print-env) cat /proc/self/maps").decode()


def test_faults_go_in_front_of_a_real_driver(sh, real_driver, linked):
    run = "cushare run --mend none --simulate"
    assert sh("CUSHARE_SIM= ./linked") == b"0"
    settings = variables(sh, f"{run} vmm-only {run} error-71 --print-env")
    assert settings["CUSHARE_SIM_FRONT"] == "1"
    assert settings["LD_PRELOAD"] == f"{PRELOAD}:{SIMULATOR}"
    assert "LD_LIBRARY_PATH" not in settings
    assert sh(f"{run} error-71 ./linked") == b"71"
    assert sh(f"{run} error-71 {run} linux ./linked") == b"0"
    assert sh(f"{run} vmm-only ./linked") == b"801"
    assert sh(f"{run} vmm-only cushare run --mend ipc ./linked") == b"0"


def test_a_profile_with_simulated_devices_passes_the_real_driver_over(sh, real_driver):
    run = "cushare run --simulate"
    settings = variables(sh, f"{run} error-71 {run} two-gpus --print-env 2>errors")
    assert "two-gpus needs simulated devices" in Path("errors").read_text()
    assert settings["CUSHARE_SIM_FRONT"] == ""
    assert settings["LD_PRELOAD"] == str(PRELOAD)
    assert settings["LD_LIBRARY_PATH"].startswith(f"{SIMULATOR.parent}:")


def test_a_folder_with_a_space(sh, real_driver, linked):
    cushare = installed_in("a b")
    assert sh(f"CUSHARE_DRIVER= CUSHARE_SIM=vmm-only {cushare} run ./linked") == b"0"
    assert sh(f"CUSHARE_DRIVER= CUSHARE_SIM=vmm-only {cushare} run --mend none ./linked") == b"801"
    assert "because of its space" in sh(f"{cushare} run --simulate error-71 true", 1)


def test_a_folder_with_a_colon_and_missing_helpers_are_refused(sh):
    assert 'because of its ":"' in sh(f"{installed_in('a:b')} run true", 1)
    sh(f'ln -s "$PWD"/{installed_in("c")} link && ./link run true')
    Path("c/lib/cushare", PRELOAD.name).unlink()
    assert f'{PRELOAD.name}" is missing' in sh("./link run true", 1)
    shutil.rmtree("c/lib")
    assert "the helper folder" in sh("./link run true", 1)


def test_the_docs_describe_each_profile():
    error = subprocess.run([BUILD / "bin" / "cushare", "run", "--simulate="], capture_output=True)
    listed = error.stderr.decode().partition("needs ")[2].partition(", not")[0]
    page = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text()
    profiles = listed.replace(" or ", ", ").split(", ")
    assert "vmm-only" in profiles
    assert [each for each in profiles if f"`{each}`" not in page] == []


def python(sh, source, before=""):
    """Gives what a Python without cushare or PyTorch prints, on either stream."""
    Path("program.py").write_text(source)
    return sh(f"PYTHONPATH=. {before} {sys.executable} program.py 2>&1").decode()


@pytest.mark.parametrize("own", ["", "value = 1", "raise ValueError('own')"])
def test_python_starts_as_it_does_without_it(sh, own):
    if own:
        Path("sitecustomize.py").write_text(f"print('ran')\n{own}")
    source = "import sys; print(sys.path, sorted(sys.modules), sys.modules.get('sitecustomize'))"
    assert python(sh, source, "cushare run") == python(sh, source)


def test_a_python_without_cushare_says_so_once(sh):
    Path("torch.py").write_text("value = 7")
    source = """if True:
        import importlib.util, subprocess, sys
        assert importlib.util.find_spec("torch").loader.get_source("torch") == "value = 7"
        import torch
        subprocess.run([sys.executable, "-c", "import torch"], check=True)
        print(torch.value, type(torch.__loader__).__name__, type(torch.__spec__.loader).__name__)
    """
    report, result = python(sh, source, "cushare run").splitlines()
    assert f"install the cushare package for {sys.executable}" in report
    assert result == "7 SourceFileLoader SourceFileLoader"
    assert python(sh, source, "cushare run cushare run --mend ipc") == f"{result}\n"
