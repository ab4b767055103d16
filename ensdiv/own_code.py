"""Find and load `module:function` or `file.py:function`, and report its errors as the user's."""

import hashlib
import inspect
import sys
import sysconfig
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from itertools import filterfalse
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ensdiv.errors import UserError, unknown
from ensdiv.options.corruptions import Given
from ensdiv.storage import digest

_OURS, _PYTHONS = Path(__file__).parent, Path(sysconfig.get_path("stdlib"))

Code = TypeVar("Code", bound="OwnCode")


class OwnCode(ABC):
    """A user's function with its hash. A subclass is a dataclass with these two fields."""

    given: Given
    source: str
    """A hash of its files, and of what it does to made-up images."""

    def loaded(self: Code) -> Code:
        given = located(self.given) if isinstance(self.given, str) else self.given
        function = load(given) if isinstance(given, str) else given
        ready = replace(self, given=given, source=self._digest(function))  # type: ignore[type-var]
        vars(ready)["_function"] = function
        return ready

    def __getstate__(self) -> dict[str, Any]:
        """Without the function: a worker loads its own."""
        return {name: value for name, value in vars(self).items() if name != "_function"}

    @property
    def address(self) -> str | None:
        """What a study would say. A lambda or a notebook's function has none."""
        return self.given if isinstance(self.given, str) else address_of(self.given)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        if not isinstance(self.given, str):
            return self.given
        function = load(self.given)
        if self._digest(function) != self.source:
            raise UserError(
                f"A worker has another {self.given} than the one that this sweep began with, or "
                "gets other pixels from it. Give all machines the same code and packages, or "
                "write the images out with `ensdiv corrupt`."
            )
        return function

    def _digest(self, function: Callable[..., Any]) -> str:
        """The pixels show a changed table or library, and the files show a rare branch."""
        return digest(self._effects(function), file_hashes(function))

    @abstractmethod
    def _effects(self, function: Callable[..., Any]) -> str:
        """A hash of what it does to made-up images."""


def located(address: str, folder: Path = Path()) -> str:
    """With the absolute path of its file, unless it names a module that is not in `folder`."""
    module, _, function = address.rpartition(":")
    if module.endswith(".py"):
        file = folder / Path(module.replace("\\", "/")).expanduser()
        return f"{file.resolve()}:{function}"
    stem = folder.joinpath(*module.split("."))
    files = (stem / "__init__.py", Path(f"{stem}.py"))
    return next((f"{file.resolve()}:{function}" for file in files if file.is_file()), address)


def load(address: str) -> Callable[..., Any]:
    """`address` is what `located` gave."""
    place, _, name = address.rpartition(":")
    if place.endswith(".py") and not Path(place).is_file():
        raise UserError(f"{place} does not exist. Give the file that defines {name}.")
    where = "Modules are found beside the study, in the working folder, or where installed."
    with blamed(f"{place} cannot be imported", without_line=where):
        module = _executed(Path(place)) if place.endswith(".py") else import_module(place)
    try:
        function = attrgetter(name)(module)
    except AttributeError:
        functions = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        hint = "" if functions else "It defines none."
        raise UserError(f"In {place}: {unknown('function', name, functions, hint)}") from None
    if not callable(function):
        raise UserError(f"{name} in {place} is no function. Name one.")
    return function


def address_of(function: Callable[..., Any]) -> str | None:
    """None if it has no name in a module, or is in the script that loading it would run again."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name, file = getattr(function, "__name__", ""), getattr(module, "__file__", None) or ""
    if not module or module.__name__ == "__main__" or getattr(module, name, None) is not function:
        return None
    return f"{module.__name__ if is_library(file) else Path(file).resolve()}:{name}"


def file_hashes(function: Callable[..., Any]) -> list[str]:
    """Of its own file, and of the user's other files that this imports. Line ends do not count."""
    module = inspect.getmodule(function.func if isinstance(function, partial) else function)
    imported = map(inspect.getmodule, vars(module).values()) if module else ()
    files = {getattr(other, "__file__", None) or "" for other in imported}
    files = {getattr(module, "__file__", None) or "", *filterfalse(is_library, files)}
    texts = (Path(file).read_bytes().splitlines() for file in files if Path(file).is_file())
    return sorted(hashlib.sha256(b"\n".join(lines)).hexdigest() for lines in texts)


def is_library(file: str) -> bool:
    """Whether it is part of Python, of ensdiv or of an installed package."""
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    standard = not file or file.startswith("<frozen") or path.is_relative_to(_PYTHONS)
    return installed or standard or path.is_relative_to(_OURS)


@contextmanager
def blamed(what: str, without_line: str) -> Iterator[None]:
    """Turn what the user's code raises into a `UserError` with the last line of theirs that ran."""
    try:
        yield
    except (Exception, SystemExit) as error:  # After sys.exit(0), a gate would see a pass.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(f.filename, f.lineno, f.line) for f in frames if not is_library(f.filename)]
        cause = str(error)
        if isinstance(error, SyntaxError) and error.filename:
            lines, cause = [(error.filename, error.lineno, error.text)], error.msg
        message = f"{what}: {type(error).__name__}: {cause}".rstrip(":. \n")
        if not lines:
            raise UserError(f"{message}. {without_line}") from error
        file, number, line = lines[-1]
        shown = f":\n    {line.strip()}" if line else "."
        raise UserError(f"{message}. See line {number} of {file}{shown}") from error


def _executed(file: Path) -> ModuleType:
    """From its text as it is now: `import` could give an earlier module, or one of that name."""
    root, packages = file.parent, list[str]()
    while (root / "__init__.py").is_file() and root != root.parent:
        root, packages = root.parent, [root.name, *packages]
    # Last, so that it finds its neighbours, and none of them hides a module that ensdiv imports.
    for folder in map(str, (root, Path.cwd())):
        if folder not in sys.path:
            sys.path.append(folder)
    module = ModuleType(f"{'.'.join(packages) or file.stem}.{digest(str(file))[:8]}")
    module.__file__, module.__package__ = str(file), ".".join(packages)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
