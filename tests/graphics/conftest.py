"""Tests of the Vulkan and OpenGL libraries. CUSHARE_TEST_BUILD names the build.

They run on Mesa's software drivers and the simulated CUDA driver, or with CUSHARE_TEST_GPU=1 on
the real ones.
"""

import os
import select
import subprocess
import uuid
from pathlib import Path

import pytest

PATIENCE = 90
BUILD = Path(os.environ.get("CUSHARE_TEST_BUILD", "build/native")).resolve()
ON_GPU = os.environ.get("CUSHARE_TEST_GPU") == "1"


class Program(subprocess.Popen):
    def expect(self, key):
        """Reads up to the line that starts with `key`."""
        while True:
            assert select.select([self.stdout], [], [], PATIENCE)[0], f"no line of {key}"
            line = self.stdout.readline().decode()
            assert line, self.stderr.read().decode()
            assert "Validation" not in line
            if line.startswith(key):
                return

    def output(self):
        output, errors = (text.decode() for text in self.communicate(timeout=PATIENCE))
        assert self.returncode == 0, (output, errors)
        assert "Validation" not in output + errors, output + errors
        return output

    def report(self):
        return dict(line.partition(" ")[::2] for line in self.output().splitlines())


class Machine:
    on_gpu = ON_GPU
    # What a peer needs to be on CUDA's GPU.
    same_gpu = () if ON_GPU else ("is_cuda_gpu",)

    def __init__(self, folder):
        self.started = []
        self.environment = os.environ | {"CUSHARE_DIR": str(folder / "names")}
        if not ON_GPU:
            self.environment |= {
                "CUSHARE_DRIVER": str(BUILD / "tests" / "libcuda_sim.so"),
                "CUSHARE_SIM": "linux",
                "CUSHARE_SIM_MACHINE": uuid.uuid4().hex,
                "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
                "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
                "VK_ICD_FILENAMES": str(next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*"))),
                "XDG_RUNTIME_DIR": str(folder),
            }

    def start(self, program, *arguments):
        built = BUILD / "bin" / program
        self.started.append(
            Program(
                [built if built.exists() else program, *map(str, arguments)],
                env=self.environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        )
        return self.started[-1]

    def peer(self, api, role, *flags, **settings):
        pairs = (f"{key}={value}" for key, value in settings.items())
        return self.start(f"graphics-peer-{api}", role, "pictures", *flags, *pairs)


@pytest.fixture
def machine(tmp_path_factory):
    made = Machine(tmp_path_factory.mktemp("t"))
    yield made
    for program in made.started:
        with program:
            program.kill()


@pytest.fixture
def simulated():
    if ON_GPU:
        pytest.skip("this needs the simulated driver")


@pytest.fixture(params=["vulkan", "opengl"])
def api(request):
    return request.param
