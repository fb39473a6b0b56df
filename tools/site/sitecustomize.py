"""Calls cushare.torch.install() once a program under `cushare run` has imported PyTorch.

Every Python that the program starts runs this file, so it keeps to the syntax of Python 3.0, and
imports nothing that Python has not loaded already. It ends by handing its place to the program's
own sitecustomize.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_MEND = os.environ.get("CUSHARE_MEND") or "all"
# ruff would take these for checks of the Python that cushare itself needs.
_VERSION = sys.version_info[:2]
_OLDEST_WITH_FIND_SPEC = (3, 4)
_OLDEST_FOR_CUSHARE = (3, 10)


def _report(reason: str) -> None:
    """The variable keeps this process's children from saying the same again."""
    if os.environ.get("CUSHARE_MEND_REPORTED") != reason and sys.stderr:
        os.environ["CUSHARE_MEND_REPORTED"] = reason
        sys.stderr.write("cushare run: PyTorch is left as it is: " + reason + "\n")


def _install() -> None:
    if _MEND not in ("all", "torch"):
        _report("CUSHARE_MEND needs all, ipc, torch or none, not " + repr(_MEND))
    elif _VERSION < _OLDEST_FOR_CUSHARE:
        _report("cushare needs Python 3.10 or later, and " + sys.executable + " is older")
    else:
        try:
            __import__("cushare.torch")
            sys.modules["cushare.torch"].install()
        # The program never asked for this, so no failure here may end it.
        except Exception as error:
            reason = type(error).__name__ + ": " + str(error)
            if isinstance(error, ImportError):
                reason += "; install the cushare package for " + sys.executable
            _report(reason)


def _bundled_package() -> "Any":
    """In a wheel, this folder is lib/cushare/site inside the package."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER)))
    if _VERSION < _OLDEST_FOR_CUSHARE or not os.path.isfile(os.path.join(package, "_tools.py")):
        return None
    from importlib.util import spec_from_file_location

    return spec_from_file_location("cushare", os.path.join(package, "__init__.py"))


class _Finder:
    """Watches the imports of PyTorch and of cushare, and leaves all others alone.

    One of cushare's modules may be what imports PyTorch, and install() needs them whole. So it is
    called when the outermost of these imports has ended.
    """

    def __init__(self) -> None:
        self.imports_running = 0
        self.is_searching = False
        self.has_tried = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "torch" and name.partition(".")[0] != "cushare":
            return None
        # Another import hook may ask all the finders again.
        if self.is_searching or (self.has_tried and name != "cushare"):
            return None
        self.is_searching = True
        try:
            spec = self.ask_finders(name, path, target)
        finally:
            self.is_searching = False
        # A folder that happens to be called cushare has no origin.
        if name == "cushare" and not (spec and spec.origin):
            spec = _bundled_package() or spec
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)
        return spec

    def ask_finders(self, name: str, path: "Any", target: "Any") -> "Any":
        for finder in list(sys.meta_path):
            spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                return spec
        return None

    def install_if_ready(self) -> None:
        if not self.has_tried and self.imports_running == 0 and sys.modules.get("torch"):
            self.has_tried = True
            _install()


class _Loader:
    """Stands in for a module's loader until the module runs, to learn when it has finished."""

    def __init__(self, loader: "Any", finder: _Finder) -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._finder.imports_running += 1
        try:
            self._loader.exec_module(module)
        finally:
            self._finder.imports_running -= 1
        self._finder.install_if_ready()


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
if _MEND not in ("ipc", "none") and _VERSION >= _OLDEST_WITH_FIND_SPEC:
    _finder = _Finder()
    sys.meta_path.insert(0, _finder)
    # A .pth file may have imported PyTorch already.
    _finder.install_if_ready()

# If there is no other sitecustomize, site.py takes the ImportError to mean that there is none.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
