"""What is switched off in a worker: models and drawing."""

import getpass
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import lablib
from lablib.errors import LabError

MODEL_FUNCTIONS = ("load", "unload", "Draft", "connect", "generate", "generate_batch", "beam_search")
OUR_DRAWING = ("lablib.views", "matplotlib", "mpl_toolkits", "pylab", "ipywidgets")  # always installed
OTHER_DRAWING = ("seaborn", "plotly")


class ModelsOff(LabError):
    """A line needed a model."""

    count = 0  # so far, whether or not they were caught


def no_model(*_: Any, **__: Any) -> None:
    ModelsOff.count += 1
    raise ModelsOff("marking runs with the models switched off")


def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    return any(module == each or module.startswith(f"{each}.") for each in packages)


class Inert(ModuleType):
    """Takes the place of a drawing library and of all that comes from it, so that a plot costs nothing."""

    uses = 0  # of all those that `draw_for_real` could replace

    def _count(self) -> None:
        Inert.uses += _is_in(self.__name__, OUR_DRAWING)

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        self._count()
        return self

    def __call__(self, *args: Any, **_: Any) -> Any:
        self._count()
        is_decorating = len(args) == 1 and type(args[0]) is type(no_model)
        return args[0] if is_decorating else self

    def __repr__(self) -> str:
        return "(not drawn)"

    def _itself(self, *_: object) -> "Inert":
        return self

    __getitem__ = __setitem__ = __enter__ = _itself

    def __iter__(self) -> Any:
        return iter([self, self])  # for `figure, axes = plt.subplots()`

    def __exit__(self, *_: object) -> None:
        pass


class _InertImporter:
    packages: tuple[str, ...] = OUR_DRAWING + OTHER_DRAWING

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        draws = _is_in(name, self.packages)
        return ModuleSpec(name, self, is_package=True) if draws else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Inert:
        return Inert(spec.name)

    def exec_module(self, _: Inert) -> None:
        pass


def switch_off() -> None:
    """Any other way to a model fails too: a worker has no model cache, and no server's address."""
    sys.meta_path.insert(0, _InertImporter())  # type: ignore[arg-type]
    vars(lablib).update(dict.fromkeys(MODEL_FUNCTIONS, no_model))
    vars(getpass).update(getpass=input)  # or, on Windows and macOS, it would wait at the marker's terminal


def draw_for_real() -> None:
    """For an answer that draws, as a plot may give a result or an error. Call it before the first cell."""
    _InertImporter.packages = OTHER_DRAWING
    os.environ["MPLBACKEND"] = "agg"  # no window
    for name in [name for name in sys.modules if _is_in(name, OUR_DRAWING)]:
        del sys.modules[name]
    vars(lablib).pop("views", None)
