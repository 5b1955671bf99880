"""Objects that a study names and the user wrote."""

import contextlib
import datetime
import hashlib
import importlib
import re
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from bvmjax.study.errors import StudyError

_PACKAGE = Path(__file__).parents[1]
_TOML_VALUES = (str, int, float, list, Mapping, datetime.date, datetime.time, type(None))


class Reference(str):
    """The text "module:name". Nothing is imported until a run loads it."""

    given: Any = None
    """The object, if the study was handed it in Python."""
    folder: Path | None = None
    """Where the study file is, and the module is looked for first."""


def _is_users(path: str) -> bool:
    libraries = [str(_PACKAGE), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    return not path.startswith("<frozen") and not any(map(Path(path).is_relative_to, libraries))


@contextlib.contextmanager
def blamed(doing: str, passing: type[Exception] = StudyError) -> Iterator[None]:
    """Turn whatever the user's code raises into an error that says where in it, and doing what."""
    try:
        yield
    except passing:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
        place = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
        cause = str(error).strip().partition("\n")[0]
        raise StudyError(f"{doing} ({type(error).__name__}{place}: {cause})") from error


class UserCode:
    """Loads each module once for a study, and keeps a digest of its source."""

    def __init__(self) -> None:
        self._modules: dict[str, dict[str, Any]] = {}
        self.digests: dict[str, str] = {}

    def load(self, reference: Reference) -> Any:
        """The object, or an error that says why it cannot be had."""
        if reference.given is not None:
            return reference.given
        module, name = reference.split(":")
        with blamed(f"cannot load {reference}, which must be beside the study file or on the path"):
            if module not in self._modules:
                self._modules[module] = self._run(module, reference.folder)
            if name not in self._modules[module]:
                raise LookupError(f"{module} defines no {name}")
        return self._modules[module][name]

    def function(self, reference: Reference) -> Any:
        """The same, for an object that must be a function."""
        if not callable(function := self.load(reference)):
            raise StudyError(f"{reference} is not a function")
        return function

    def _record(self, module: str, path: str | None) -> None:
        if path is not None and path.endswith(".py") and _is_users(path):
            lines = Path(path).read_bytes().splitlines()
            self.digests[module] = hashlib.sha256(b"\n".join(lines)).hexdigest()

    def _run(self, module: str, folder: Path | None) -> dict[str, Any]:
        with self._searching(folder) if folder else contextlib.nullcontext():
            if folder and (path := folder / f"{module}.py").is_file():
                # Python's cache may hold an older version, or another folder's module.
                names = runpy.run_path(str(path), run_name=module)
            else:
                names = vars(importlib.import_module(module))
        self._record(module, names.get("__file__"))
        return names

    @contextlib.contextmanager
    def _searching(self, folder: Path) -> Iterator[None]:
        """Let a module import its neighbours, which are recorded too and then forgotten."""
        known = set(sys.modules)
        sys.path.insert(0, str(folder))
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            for name in set(sys.modules) - known:
                if (path := folder / f"{name}.py").is_file():
                    self._record(name, str(path))
                    del sys.modules[name]


def is_object(value: Any) -> bool:
    """Whether a value can only have come from Python, and not from a study file."""
    return not isinstance(value, _TOML_VALUES)


def _reference(value: Any) -> Reference:
    if isinstance(value, Reference):
        return value
    if is_object(value):
        name = re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))
        reference = Reference(f"{getattr(value, '__module__', None) or 'builtins'}:{name}")
        reference.given = value
        return reference
    if not (isinstance(value, str) and re.fullmatch(r"[\w.]+:\w+", value)):
        raise ValueError(f'must name your object as "module:name", but is {value!r}')
    return Reference(value)


UserObject = Annotated[Any, PlainValidator(_reference), PlainSerializer(str, when_used="json")]
OptionalUserObject = Annotated[
    Any,
    PlainValidator(lambda value: None if value is None else _reference(value)),
    PlainSerializer(str, when_used="json-unless-none"),
]
