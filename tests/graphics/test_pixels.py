"""Every pixel arrives, by each route, and the route is the one that is reported."""

import pytest

FORMATS = [
    "nv12",
    "p010",
    "i420",
    "i420_10",
    "i444",
    "i411",
    "i422_12",
    "a444",
    "yuy2",
    "gray16",
    "bgra",
    "rgbx",
]


def complete(writer, reader, frames=20):
    written, read = writer.report(), reader.report()
    assert (written["status"], written["closed"]) == ("CUSHARE_OK", "CUSHARE_OK"), written
    assert (read["status"], read["frames"]) == ("CUSHARE_END", str(frames)), read
    return written, read


@pytest.mark.parametrize("timeout", [0, 60000])
def test_from_cuda_across_growth(machine, api, timeout):
    writer = machine.peer("plain", "write", frames=40, grow=200)
    reader = machine.peer(api, "read", *machine.same_gpu, "find", timeout=timeout, max_held=1)
    _, read = complete(writer, reader, 40)
    assert (read["transport"], read["copied"]) == ("vmm", "no")


@pytest.mark.parametrize("place", ["cuda", "host"])
def test_to_cuda_and_the_host_across_growth(machine, api, place):
    writer = machine.peer(api, "write", *machine.same_gpu, frames=40, grow=200)
    written, read = complete(writer, machine.peer("plain", "read", place), 40)
    assert written["copied"] == "no"
    assert read["transport"] == ("vmm" if place == "cuda" else "staged")


def test_between_the_apis(machine, api):
    other = "opengl" if api == "vulkan" else "vulkan"
    writer = machine.peer(api, "write", *machine.same_gpu)
    _, read = complete(writer, machine.peer(other, "read", *machine.same_gpu))
    assert read["transport"] == "vmm"


@pytest.mark.parametrize("format_", FORMATS)
def test_formats(machine, api, format_):
    for ends in ("plain", api), (api, "plain"):
        writer = machine.peer(ends[0], "write", *machine.same_gpu, format=format_, frames=2)
        complete(writer, machine.peer(ends[1], "read", *machine.same_gpu), 2)


@pytest.mark.parametrize("format_", ["rgb", "bgr"])
def test_three_byte_pixels_with_padded_rows(machine, format_):
    writer = machine.peer("plain", "write", format=format_)
    complete(writer, machine.peer("opengl", "read", *machine.same_gpu))


@pytest.mark.parametrize("role", ["read", "write"])
@pytest.mark.parametrize(
    ("api", "flags", "why"),
    [
        ("vulkan", (), "no"),
        ("vulkan", ("lacks_host_import",), "without VK_EXT_external_memory_host"),
        ("opengl", (), "OpenGL cannot import host memory"),
    ],
)
def test_host_memory_is_imported_or_copied(machine, simulated, role, api, flags, why):
    ours = machine.peer(api, role, "host", *flags, grow=100)
    theirs = machine.peer("plain", "write" if role == "read" else "read", "host", grow=100)
    written, read = complete(*((theirs, ours) if role == "read" else (ours, theirs)))
    assert read["transport"] == "host"
    copied = (read if role == "read" else written)["copied"]
    assert copied == "no" if why == "no" else why in copied


@pytest.mark.parametrize(
    ("flag", "why"),
    [("gives_zeros", "zeros"), ("refuses", "Memory"), ("other_gpu", "on another GPU")],
)
def test_a_reader_falls_back_and_says_why(machine, simulated, api, flag, why):
    _, read = complete(machine.peer("plain", "write"), machine.peer(api, "read", flag))
    assert read["transport"] == "staged"
    assert why in read["summary"]


@pytest.mark.parametrize(
    ("api", "flag", "why"),
    [
        ("opengl", "reopens", "Memory"),
        ("vulkan", "imports_nothing", "cannot import such memory"),
        ("vulkan", "imports_only_dedicated", "only dedicated"),
        ("vulkan", f"max_buffer_bytes={1 << 20}", "maxBufferSize"),
    ],
)
def test_a_reader_keeps_to_its_drivers_rules(machine, simulated, api, flag, why):
    _, read = complete(
        machine.peer("plain", "write"), machine.peer(api, "read", "is_cuda_gpu", flag)
    )
    assert read["transport"] == "staged"
    assert why in read["summary"]


@pytest.mark.parametrize(("flag", "why"), [("gives_zeros", "zeros"), ("refuses", "Memory")])
def test_a_writer_copies_and_says_why(machine, simulated, api, flag, why):
    written, read = complete(machine.peer(api, "write", flag), machine.peer("plain", "read"))
    assert why in written["copied"]
    assert read["transport"] == "vmm"


@pytest.mark.parametrize("profile", ["error-71", "error-801", "tcc", "jetson"])
def test_machines_without_exports(machine, simulated, api, profile):
    machine.environment["CUSHARE_SIM"] = profile
    for ends in ("plain", api), (api, "plain"):
        writer = machine.peer(ends[0], "write", "is_cuda_gpu")
        complete(writer, machine.peer(ends[1], "read", "is_cuda_gpu"))


def test_a_frame_is_not_published_before_the_gpu_is_done(machine, api):
    writer = machine.peer(api, "write", *machine.same_gpu, pause_at=5)
    complete(writer, machine.peer("plain", "read"))
