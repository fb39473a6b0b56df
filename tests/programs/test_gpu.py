"""GStreamer, the bridge and cushare load on a real GPU. They run only with CUSHARE_TEST_GPU=1."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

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
    sh(f"{source} ! cudaupload ! 'video/x-raw(memory:CUDAMemory)' ! cusharesink channel=camera")
    assert sh.finish(reader).decode().strip() == transport
    assert sh("cmp expected out") == b""


def test_the_bridge_carries_every_byte_from_gpu_to_gpu(sh):
    if b"cuda_copy" not in sh("command -v cushare-bridge && ucx_info -d || true"):
        pytest.skip("needs cushare-bridge, and a UCX with its CUDA module")
    use_driver(sh, exports_work=True)
    sh.environment |= {"UCX_TLS": "tcp,cuda_copy"}
    Path("in").write_bytes(os.urandom(100_000_003))
    server = sh.start("exec cushare-bridge serve --listen 127.0.0.1:0 --device 0 far")
    address = re.search(rb"127\.0\.0\.1:\d+", server.stderr.readline())[0].decode()
    puller = sh.start(f"cushare-bridge pull {address} far --as near --device 0")
    sender = sh.start("cushare send far in --frame-bytes 8M --device 0")
    assert sh("cushare recv near --device 0 | cmp - in") == b""
    sh.finish(sender)
    errors = puller.communicate(timeout=60)[1].decode()
    assert puller.returncode == 0, errors
    assert "staged through the host" not in errors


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
