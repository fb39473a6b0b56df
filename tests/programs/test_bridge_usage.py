"""What cushare-bridge makes of its command line."""

import pytest
from conftest import Shell
from machines import port_of

MISTAKES = {
    "": "Usage: cushare-bridge COMMAND",
    "push a": 'unknown command "push"',
    "--key k serve a": "a command comes before its options",
    "serve": "NAME is missing; give the names",
    "serve a ''": "give 1 to 255",
    "serve a --follow": 'unknown option "--follow"',
    "serve a --timeout 0.5": "seconds from 1 to 86400",
    "serve a --device gpu": "a GPU's number, host or auto",
    "pull 1": "NAME is missing",
    "pull 1 a b": 'unexpected argument "b"',
    "pull 1 a --listen 2": 'unknown option "--listen"',
    "pull 1 a --as": "needs a value; write --as NAME",
    "pull 1 a --readers 257": "from 0 to 256",
    "pull 1 a --max-bytes 0": "a size from 1 B to 1 TiB",
    "key a --device host": 'unknown option "--device"',
    "$'%s\\e[2J'": 'unknown command "%s\\x1b[2J"',
}


@pytest.mark.parametrize("arguments", MISTAKES)
def test_wrong_usage_names_the_mistake(sh: Shell, arguments: str) -> None:
    errors = sh(f"cushare-bridge {arguments}", 2)
    assert MISTAKES[arguments] in errors
    assert "--help'" in errors


def test_help_that_cannot_be_written_is_a_failure(sh: Shell) -> None:
    assert "cannot write to standard output" in sh("cushare-bridge --help >/dev/full", 1)


@pytest.mark.parametrize("name", ["a", "b", "-c"])
def test_names_may_come_between_options(sh: Shell, name: str) -> None:
    port = port_of(sh.start("cushare-bridge serve a --listen 0 b --timeout=1m -- -c"))
    sh.start(f"cushare-bridge pull --as copy --max-bytes 2MB -- {port} {name}")
    sh.start(f"echo hello | cushare send -- {name}")
    assert sh("cushare recv copy") == b"hello\n"
