"""A method in a user's Python file. Only settings can name one: a model file never does."""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_type_hints

from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.files import read_text
from pcssl.methods.base import Method, Objective
from pcssl.methods.options import MethodOptions

# Beside the options in a run's [method] table.
_RESERVED = ("name", "digest")
# A term of one of these names would replace that column of the log.
_LOGGED = ("loss", "step", "epoch", "lr", "seconds")

Class = TypeVar("Class")


@dataclass(frozen=True)
class MethodFile:
    """`digest` is the SHA-256 of the text that was run, with line feeds for line ends."""

    path: Path
    digest: str
    method: type[Method]
    options: type[MethodOptions]

    def create(self, in_features: int, seed: int, options: Mapping[str, Any]) -> Method:
        """Build the method. From then on, a fault in it is reported with its line."""
        values = {key: value for key, value in options.items() if key not in _RESERVED}
        build: Callable[..., Method] = self.method
        with _blaming(self.path):
            method = build(in_features, self.options(**values), seed)
        for hook in ("forward", "begin", "after_step"):
            setattr(method, hook, _blaming(self.path)(getattr(method, hook)))
        # With local crops, `forward` takes the result of `compare` apart before its own is checked.
        if method.local.crops:
            setattr(method, "compare", _checking(self.path, method.compare))  # noqa: B010
        method.register_forward_hook(lambda _, __, result: _check_objective(self.path, result))
        return method


def load_method_file(path: str | Path) -> MethodFile:
    """Run the file, unless this process has run the same text of it."""
    return _load(Path(path), read_text(Path(path)))


@cache
def _load(path: Path, text: str) -> MethodFile:
    digest = sha256(text.encode()).hexdigest()
    module = ModuleType(f"pcssl_method_{digest[:16]}")
    module.__file__ = str(path)
    # pydantic and dataclasses look up a class's module by its name.
    sys.modules[module.__name__] = module
    with _blaming(path):
        exec(compile(text, path, "exec"), vars(module))
        method = _own_subclass(path, module, Method)
        if method is None or (method.compare, method.forward) == (Method.compare, Method.forward):
            raise PcsslError(
                f"{path} defines no method. It needs a subclass of pcssl.methods.base.Method "
                "with compare(self, a, b, step)."
            )
        options = _own_subclass(path, module, MethodOptions)
        options = options or get_type_hints(method.__init__).get("options", MethodOptions)
    for name in (name for name in _RESERVED if name in options.model_fields):
        raise PcsslError(f"{path} has an option '{name}', which pcssl uses itself. Rename it.")
    return MethodFile(path, digest, method, options)


def _own_subclass(path: Path, module: ModuleType, base: type[Class]) -> type[Class] | None:
    """The subclass of `base` that the file defines, if any, leaving aside its parents."""
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    own = {c for c in classes if issubclass(c, base) and c.__module__ == module.__name__}
    leaves = own - {parent for each in own for parent in each.__bases__}
    if len(leaves) > 1:
        names = " and ".join(sorted(each.__name__ for each in leaves))
        raise PcsslError(f"{path} has several subclasses of {base.__name__}: {names}. Keep one.")
    return next(iter(leaves), None)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turn any error into a message with the last line of the file that led to it.

    What the file prints goes to stderr, as stdout is for a command's result.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except PcsslError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.lineno, frame.line) for frame in frames if frame.filename == str(path)]
        cause = str(error)
        if isinstance(error, SyntaxError) and error.filename == str(path):
            places, cause = [(error.lineno, error.text)], error.msg
        fault = f"{type(error).__name__}: {cause}"
        if not places:
            raise PcsslError(
                f"{path}: {fault}. A method has __init__(self, in_features, options, seed), which "
                "calls super().__init__(options, seed), and compare(self, a, b, step)."
            ) from error
        number, line = places[-1]
        raise PcsslError(f"{path}, line {number}: {fault}\n  {(line or '').strip()}") from error


def _checking(path: Path, compare: Callable[..., Objective]) -> Callable[..., Objective]:
    def checked(*arguments: Tensor) -> Objective:
        result = compare(*arguments)
        _check_objective(path, result)
        return result

    return checked


def _check_objective(path: Path, result: object) -> None:
    if not (isinstance(result, Objective) and isinstance(result.terms, dict)):
        raise PcsslError(
            f"The method in {path} returned {type(result).__name__}. Return "
            'Objective(loss, {"name": term, ...}, embedding), from pcssl.methods.base.'
        )
    for name in (name for name in _LOGGED if name in result.terms):
        raise PcsslError(f"The method in {path} has a term '{name}', as the log has. Rename it.")
    for name, value in {"loss": result.loss, **result.terms}.items():
        if not isinstance(value, Tensor) or value.ndim:
            found = f"of shape {tuple(value.shape)}" if isinstance(value, Tensor) else "no tensor"
            raise PcsslError(
                f"'{name}' of the method in {path} is {found}. Return a tensor of one number, "
                "such as a .mean()."
            )
    if not result.loss.requires_grad:
        raise PcsslError(f"The loss of the method in {path} has no gradient. Do not detach it.")
    if result.embedding is not None and getattr(result.embedding, "ndim", 0) != 2:
        raise PcsslError(f"The embedding of the method in {path} must be a (B, D) tensor, or None.")
