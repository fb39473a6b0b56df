"""What release 1.0.0's command meets at names of later kinds. scripts/test compat runs this."""

import os
import subprocess
import sys
from pathlib import Path

import cushare
import pytest


def release(*arguments):
    command = [os.environ["CUSHARE_RELEASE_TOOL"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


# The release's command opens no buffer by name, so this calls its library.
OPEN_BUFFER = """
import ctypes as c, sys
library = c.CDLL(sys.argv[1])
library.cushare_last_error.restype = c.c_char_p
context, buffer = c.c_void_p(), c.c_void_p()
assert library.cushare_context_create(None, c.byref(context)) == 0
assert library.cushare_buffer_open(context, b"newer", None, c.c_int64(10000), c.byref(buffer))
print(library.cushare_last_error().decode())
"""


def test_a_buffer_with_several_copies_is_refused_by_name():
    with cushare.Buffer(8, "uint8", device="host", max_copies=2) as buffer:
        buffer.share("newer")
        library = next(Path(os.environ["CUSHARE_RELEASE_TOOL"]).parents[1].rglob("libcushare.so"))
        command = [sys.executable, "-c", OPEN_BUFFER, library]
        assert "copies" in subprocess.check_output(command, text=True, timeout=60)
        assert "newer" in release("ls").stdout


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda name: cushare.Writer(name, device="host", queue=True), "queue"),
        (lambda name: cushare.Reader.create(name, device="host"), "reader"),
        (lambda name: cushare.Server(name, device="host"), "server"),
    ],
)
def test_a_reader_is_told_what_has_the_name(make, words):
    with make("newer"):
        refused = release("recv", "newer", "--device", "host")
        assert refused.returncode != 0
        assert words in refused.stderr
        assert "newer" in release("ls").stdout
