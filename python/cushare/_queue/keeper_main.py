"""The program that keeps a queue's tickets: keeper_main.py EXTENSION_PATH NAME

It prints a line once it is ready, and ends with its standard input. It loads only the extension,
since importing the package would take ten times as long.
"""

import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

_LOCATION_HOST = 2


def _detach() -> None:
    if sys.platform != "win32":
        import resource

        # Then no process of the queue has a child to wait for.
        if os.fork():
            os._exit(0)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        if most != resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def main(extension: str, name: str) -> None:
    _detach()
    # The extension imports the package when it has an error to raise.
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    loader = ExtensionFileLoader("cushare._native", extension)
    native = loader.create_module(ModuleSpec(loader.name, loader, origin=extension))
    context = native.context_create(_LOCATION_HOST, 0, 0, 0, None, None)[0]
    native.keeper_start(context, name)
    try:
        os.write(1, b"ready\n")
    finally:
        # Other processes may be using it, even if the one that started it has been killed.
        os.read(0, 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
