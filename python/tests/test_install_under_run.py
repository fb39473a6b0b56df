"""`cushare run` gives install() to a program that never names cushare."""

import os
import sys
import textwrap

import pytest
from support import PACKAGE, finish, started

pytest.importorskip("torch", reason="needs PyTorch")

IS_INSTALLED = """
def is_installed():
    return sys.modules["torch.multiprocessing.reductions"].reduce_tensor.__module__[:7] == "cushare"
"""


def run_under(tmp_path, source, *options, before=""):
    script = tmp_path / "program.py"
    script.write_text(f"import sys\n{before}\n{IS_INSTALLED}{textwrap.dedent(source)}")
    command = "from cushare._tools import cushare; cushare()"
    with started("-c", command, "run", *options, "--", sys.executable, script) as process:
        output, errors = finish(process)
    assert "cushare run:" not in errors
    return output.split()


@pytest.mark.parametrize(
    "module", ["torch", "torch.nn.functional", "cushare.torch", "cushare._guards.torch_guard"]
)
def test_whichever_import_brings_pytorch(tmp_path, module):
    assert run_under(tmp_path, f"import {module}; print(is_installed())") == ["True"]


def test_mend_none_turns_it_off(tmp_path):
    assert run_under(tmp_path, "import torch; print(is_installed())", "--mend=none") == ["False"]


def test_the_programs_own_options_hold_in_its_children(tmp_path):
    source = """
        import multiprocessing, subprocess

        def show():
            import torch
            print(sys.modules["cushare.torch._settings"].settings.copy, flush=True)

        if __name__ == "__main__" and len(sys.argv) > 1:
            show()
        elif __name__ == "__main__":
            import cushare.torch
            cushare.torch.install(copy=True)
            show()
            child = multiprocessing.get_context("spawn").Process(target=show)
            child.start()
            child.join()
            subprocess.run([sys.executable, __file__, "unrelated"], check=True)
    """
    assert run_under(tmp_path, source) == ["True", "True", "False"]


def test_a_python_without_cushare_gets_the_bundled_package(tmp_path):
    """The child needs it before it has imported PyTorch, to read what its parent passes on."""
    (tmp_path / "cushare").mkdir()
    hide = f"sys.path[:] = [each for each in sys.path if each != {os.path.dirname(PACKAGE)!r}]"
    source = """
        import multiprocessing

        def show():
            import torch
            print(is_installed(), flush=True)

        if __name__ == "__main__":
            import importlib.machinery
            assert not importlib.machinery.PathFinder.find_spec("cushare").origin
            show()
            child = multiprocessing.get_context("spawn").Process(target=show)
            child.start()
            child.join()
    """
    assert run_under(tmp_path, source, before=hide) == ["True", "True"]
