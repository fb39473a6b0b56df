"""Driver-API programs under `cushare run`, on the simulated driver."""

import pytest
from conftest import BUILD

pytestmark = pytest.mark.skipif(
    not (BUILD / "bin" / "unmodified").exists(), reason="needs the preloaded library"
)

WAYS = ["linked", "dlsym", "default", "lookup", "lookup-v2", "per-thread"]


def program(way, scenario):
    return f"{'unmodified-linked' if way == 'linked' else 'unmodified'} {way} {scenario}"


@pytest.fixture
def on(sh):
    """Runs a line with the simulator as the machine's driver, and gives all that it prints."""
    del sh.environment["CUSHARE_DRIVER"]
    sh.environment["LD_LIBRARY_PATH"] = str(BUILD / "lib" / "cushare" / "simulator")
    return lambda profile, line: sh(f"CUSHARE_SIM={profile} {line} 2>&1 || true").decode()


@pytest.mark.parametrize("way", WAYS)
def test_it_mends_what_fails_without_it(on, way):
    line = program(way, "share")
    assert on("linux", line) == "right\n"
    assert on("vmm-only", line) == "cuIpcGetMemHandle gave 801\n"
    assert on("vmm-only", f"cushare run -- {line}") == "right\n"
    assert on("linux", f"cushare run -- {line}") == "right\n"


@pytest.mark.parametrize("way", WAYS)
def test_it_exports_the_programs_own_virtual_memory(on, way):
    assert on("linux", program(way, "vmm")) == "cuIpcGetMemHandle gave 1\n"
    assert on("linux", f"cushare run -- {program(way, 'vmm')}") == "right\n"


@pytest.mark.parametrize("way", WAYS)
def test_the_driver_answers_as_before(on, way):
    answers = on("linux", program(way, "answers"))
    assert answers.endswith("right\n")
    assert on("linux", f"cushare run -- {program(way, 'answers')}") == answers


@pytest.mark.parametrize("way", ["linked", "per-thread"])
def test_a_killed_recorder_leaves_no_stream_stuck(on, way):
    warning, error, verdict = on("linux", f"cushare run -- {program(way, 'kill')}").splitlines()
    assert "go on without that work" in warning
    assert "cuEventQuery" in error
    assert verdict == "right"


def test_peer_access_covers_old_and_new_memory(on):
    assert on("peer-gpus", "cushare run -- unmodified dlsym peers") == "right\n"


@pytest.mark.parametrize(
    ("profile", "why"),
    [
        ("error-71", "no virtual memory management"),
        ("error-801", "cuMemExportToShareableHandle"),
        ("tcc", "no virtual memory management"),
        ("import-fails", "cannot import"),
        ("silent-zeros", "zeros"),
        ("no-pin", "cuMemExportToShareableHandle"),
        ("two-gpus", "not peers"),
        ("two-gpus CUSHARE_SIM_FAIL=cuDeviceCanAccessPeer:801", "not peers"),
    ],
)
def test_where_it_cannot_help_it_changes_nothing_and_says_why(on, profile, why):
    lines = on(profile, "cushare run -- unmodified lookup-v2 share").splitlines()
    said = [line for line in lines if line.startswith("cushare run: ")]
    assert said
    assert all("left as they are" in line and why in line for line in said)
    alone = on(profile, "unmodified lookup-v2 share").splitlines()
    assert [line for line in lines if line not in said] == alone


@pytest.mark.parametrize("what", ["none", "torch"])
def test_it_mends_only_what_is_asked(on, what):
    line = f"cushare run --mend {what} -- unmodified dlsym share"
    assert on("vmm-only", line) == "cuIpcGetMemHandle gave 801\n"


@pytest.mark.parametrize("way", WAYS)
def test_faults_in_front_of_a_driver_reach_the_programs_own_calls(sh, on, way):
    simulator = BUILD / "lib" / "cushare" / "simulator" / "libcuda.so.1"
    sh(f"mkdir driver && cp {simulator} driver")
    sh.environment["LD_LIBRARY_PATH"] = str(sh.folder / "driver")
    preload = f"LD_PRELOAD={simulator.parents[1] / 'libcushare_preload.so'}:{simulator}"
    line = f"{preload} CUSHARE_DRIVER={simulator} CUSHARE_SIM_FRONT=1 {program(way, 'share')}"
    assert on("error-71", f"CUSHARE_MEND=none {line}") == "cuIpcGetMemHandle gave 71\n"
    assert on("vmm-only", f"CUSHARE_MEND=none {line}") == "cuIpcGetMemHandle gave 801\n"
    assert on("vmm-only", line) == "right\n"


def test_other_programs_load_nothing_more(on):
    maps = on("linux", "cushare run -- cat /proc/self/maps")
    assert "libcushare_preload" in maps
    assert "libcushare_hooks" not in maps
    assert "libcuda" not in maps


def test_a_program_with_address_sanitizer_starts(sh, on):
    sh("echo 'int main(void) { return 7; }' | cc -x c -fsanitize=address -o checked -")
    assert on("linux", "cushare run -- ./checked; echo $?") == "7\n"


def test_cushares_own_programs_reach_the_driver_itself(on):
    """The probe must not report the mended legacy calls as the driver's."""
    line = "cushare-probe --require ipc >/dev/null 2>&1; echo $?"
    assert on("vmm-only", f"cushare run -- {line}") == on("vmm-only", line) != "0\n"
