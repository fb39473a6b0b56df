"""The `cushare` and `cushare-probe` commands, which run the programs inside the package."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn


def _run(name: str) -> NoReturn:
    command = [str(Path(__file__).with_name("bin") / name), *sys.argv[1:]]
    if sys.platform == "win32":
        # Windows has no true exec. The program gets Ctrl-C from the console by itself.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    else:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execv(command[0], command)


def cushare() -> NoReturn:
    _run("cushare")


def cushare_probe() -> NoReturn:
    _run("cushare-probe")
