"""GStreamer, the bridge and cushare load on a real GPU. They run only with CUSHARE_TEST_GPU=1."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from machines import port_of

pytestmark = pytest.mark.skipif(os.environ.get("CUSHARE_TEST_GPU") != "1", reason="needs a GPU")

TORCH_READER = """
import cushare
with cushare.Reader("camera", 60, arrays="torch") as reader, open("out", "wb") as out:
    for planes in reader:
        assert all(plane.is_cuda for plane in planes)
        out.writelines(plane.clone().cpu().numpy().tobytes() for plane in planes)
        transport = reader.connection.transport
print(transport)
"""


def use_driver(sh, exports_work):
    if exports_work:
        del sh.environment["CUSHARE_DRIVER"]
    else:
        sh.environment |= {"CUSHARE_SIM_FRONT": "1", "CUSHARE_SIM": "error-71"}


@pytest.mark.parametrize("transport", ["vmm", "staged"])
def test_pytorch_reads_the_pixels_that_gstreamer_uploads(sh, transport):
    inspect = shutil.which("gst-inspect-1.0")
    if not inspect or subprocess.run([inspect, "cudaupload"], capture_output=True).returncode:
        pytest.skip("needs GStreamer 1.24 with cudaupload")
    use_driver(sh, exports_work=transport == "vmm")
    source = (
        "gst-launch-1.0 -q videotestsrc pattern=ball num-buffers=30 "
        "! video/x-raw,format=NV12,width=1920,height=1080"
    )
    Path("read.py").write_text(TORCH_READER)
    reader = sh.start(f"{sys.executable} read.py")
    sh(f"{source} ! filesink location=expected")
    sh(f"{source} ! cudaupload ! cusharesink channel=camera")
    assert sh.finish(reader).decode().strip() == transport
    assert sh("cmp expected out") == b""


@pytest.mark.parametrize(
    ("mode", "transport"), [("", "vmm"), ("", "staged"), ("--trusted-network", "vmm")]
)
@pytest.mark.parametrize("frame_bytes", ["8M", "100003"])
def test_the_bridge_carries_every_byte_from_gpu_to_gpu(sh, mode, transport, frame_bytes):
    if not sh("command -v cushare-bridge || true"):
        pytest.skip("needs cushare-bridge")
    if mode and b"cuda_copy" not in sh("ucx_info -d || true"):
        pytest.skip("needs a UCX with its CUDA module")
    use_driver(sh, exports_work=transport == "vmm")
    sh.environment |= {"UCX_TLS": "tcp,cuda_copy"}
    Path("in").write_bytes(os.urandom(100_000_003))
    port = port_of(sh.start(f"exec cushare-bridge serve --listen 0 {mode} a"))
    puller = sh.start(f"cushare-bridge pull {port} a --as b --device 0 {mode}")
    sender = sh.start(f"cushare send a in --frame-bytes {frame_bytes} --device 0 --json 2>&1")
    received = sh("cushare recv b out --device 0 --json 2>&1 && cmp in out")
    for summary in (received, sh.finish(sender)):
        assert json.loads(summary)["transport"] == transport
    errors = puller.communicate(timeout=60)[1].decode()
    assert puller.returncode == 0, errors
    assert ("over UCX" if mode else "over TLS") in errors


def test_the_bridge_carries_a_loaded_array_from_gpu_to_gpu(sh):
    if not sh("command -v cushare-bridge || true"):
        pytest.skip("needs cushare-bridge")
    use_driver(sh, exports_work=True)
    np.save("in.npy", np.arange(30_000_001))
    sh("cushare load in.npy model --device 0")
    try:
        port = port_of(sh.start("exec cushare-bridge serve --listen 0 model"))
        sh.start(f"cushare-bridge pull {port} model --as copy --device 0")
        sh.eventually(lambda: not sh("cushare save copy out.npy 2>&1 || true"))
    finally:
        sh("cushare rm model")
    assert np.array_equal(np.load("out.npy"), np.load("in.npy"))


@pytest.mark.parametrize("exports_work", [True, False])
def test_a_loaded_array_comes_back_equal(sh, exports_work):
    use_driver(sh, exports_work)
    np.save("in.npy", np.arange(30_000_001))
    sh("cushare load in.npy model --device 0")
    try:
        sh("cushare save model out.npy")
    finally:
        sh("cushare rm model")
    assert np.array_equal(np.load("out.npy"), np.load("in.npy"))
