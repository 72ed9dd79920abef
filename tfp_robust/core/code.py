"""A hash of a user's code, which changes when what the code does may have changed.

It covers her source files, and also the objects as they are in memory: a notebook has no file, a file may have been
edited since it was imported, and a function may read a global that a script has set.
"""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = [
    Path(folder).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    )
]


def hashed(*parts: object) -> str:
    """16 hexadecimal digits for values whose `repr` is the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def home(thing: object) -> str:
    """The name of the module that defines a function or a class, or the class of an instance."""
    name = getattr(thing, "__module__", None) or type(thing).__module__
    return "__main__" if name == "__mp_main__" else name  # what a script is called in a process that it spawned


def _is_local(module: str, file: str | None, package: str) -> bool:
    """Whether a module is the user's: a part of her `package`, or in a file that is no installed library's."""
    if module.partition(".")[0] in (package, "__main__") and package != "tfp_robust":
        return True
    return file is not None and not any(Path(file).resolve().is_relative_to(folder) for folder in _LIBRARIES)


def _specs(module: str) -> Iterator[ModuleSpec]:
    """Where a module and the packages above it are, found without importing any of them."""
    parts, path = module.split("."), None
    for depth in range(len(parts)):
        name = ".".join(parts[: depth + 1])
        spec = getattr(sys.modules.get(name), "__spec__", None) or PathFinder.find_spec(name, path)
        if spec is None:
            return
        yield spec
        if not (path := spec.submodule_search_locations):
            return


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Every name that the source imports, also inside its functions."""
    with suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def sources(module: str) -> dict[str, bytes]:
    """The source of an imported module, and of the local modules that it imports at any depth, by their names."""
    found: dict[str, bytes] = {}
    package = module.partition(".")[0]

    def read(name: str, file: str | None, parent: str | None) -> None:
        if name not in found and file and _is_local(name, file, package) and Path(file).is_file():
            found[name] = Path(file).read_bytes()
            for spec in (spec for imported in _imports(found[name], parent or "") for spec in _specs(imported)):
                read(spec.name, spec.origin if spec.has_location else None, spec.parent)

    loaded = sys.modules.get(module)
    read(module, getattr(loaded, "__file__", None), getattr(loaded, "__package__", None))
    return found


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


class State:
    """Hashes an object by its values. It follows the user's functions and classes, and only names those of libraries.

    Args:
        package: the user's, even if it is installed.
        code: whether to follow her classes and the globals that her functions read. Without, it hashes settings.
    """

    def __init__(self, package: str, *, code: bool) -> None:
        self.modules: set[str] = set()  # those of hers that were met
        self._package, self._code = package, code
        self._seen: dict[int, tuple[object, str]] = {}  # holds each object, so that its id is not used again

    def __call__(self, thing: Any) -> str:
        if thing is None or isinstance(thing, str | bytes | int | float | complex):
            return repr(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "cycle"
            self._seen[id(thing)] = thing, hashed(*map(self, self._parts(thing)))
        return self._seen[id(thing)][1]

    def _hers(self, module: str) -> bool:
        if hers := _is_local(module, getattr(sys.modules.get(module), "__file__", None), self._package):
            self.modules.add(module)
        return hers

    def _parts(self, thing: Any) -> list[Any]:
        if type(thing) in (list, tuple):
            return list(thing)
        if type(thing) is dict:
            return list(thing.items())
        if isinstance(thing, set | frozenset):
            return sorted(map(self, thing))
        if isinstance(thing, ModuleType):
            return [thing.__name__, self._hers(thing.__name__)]
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_consts, thing.co_names]
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, property):
            return [thing.fget]
        return [type(thing), *self._instance(thing)]

    def _function(self, function: FunctionType) -> list[Any]:
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a variable that is not set yet
                enclosed.append(cell.cell_contents)
        if not self._hers(function.__globals__.get("__name__", "__main__")):
            made_for_her = "<locals>" in function.__qualname__
            return [function.__qualname__, getattr(function, "__wrapped__", enclosed if made_for_her else None)]
        parts: list[Any] = [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed]
        if self._code:
            names = sorted(name for name in _names(function.__code__) if not name.startswith("__"))
            read = [function.__globals__[name] for name in names if name in function.__globals__]
            modules = [value for value in read if isinstance(value, ModuleType) and self._hers(value.__name__)]
            parts += [read, [vars(module).get(name) for module in modules for name in names]]
        return parts

    def _class(self, cls: type) -> list[Any]:
        if not (self._code and self._hers(home(cls))):
            return [cls.__qualname__]
        members = vars(cls).items()
        written = {name: value for name, value in members if inspect.isfunction(value) or not name.startswith("__")}
        return [cls.__qualname__, cls.__bases__, written]

    def _instance(self, thing: Any) -> list[Any]:
        if hasattr(thing, "__wrapped__"):  # a static method, a cached function or a `tf.function`
            return [thing.__wrapped__]
        if hasattr(thing, "get_weights"):  # a Keras layer, whose other attributes differ between processes
            return [[type(layer) for layer in getattr(thing, "layers", ())], thing.get_weights()]
        if hasattr(thing, "get_config"):  # a Keras initializer, which remembers whether it was used
            return [thing.get_config()]
        if isinstance(thing, np.ndarray) and thing.dtype != object:
            return [thing.shape, thing.dtype.str, hashlib.sha256(thing.tobytes()).digest()]
        with suppress(Exception):  # a tensor or a variable
            return [thing.numpy()]
        try:
            state = thing.__reduce_ex__(4)  # what `copy` would make a copy from
        except Exception:
            return [getattr(thing, "__dict__", None)]
        return [list(part) if isinstance(part, Iterator) else part for part in state]


def code_hash(thing: object, module: str) -> str:
    """The hash of a function, a class or an instance that was found in `module`."""
    state = State(module.partition(".")[0], code=True)
    in_memory = state(thing)
    files = {source for name in {module, *state.modules} for source in sources(name).values()}
    return hashed(in_memory, sorted(files))
