"""Changes a library when a task imports it, so that a task that does not pays nothing."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[Any], None]


class _Loader:
    def __init__(self, loader: Any, hook: Hook) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)


class _Finder:
    def __init__(self) -> None:
        self.hooks: dict[str, Hook] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader, self.hooks[name])  # type: ignore[assignment]
                return spec
        return None


_finder = _Finder()


def after_import(name: str, hook: Hook) -> None:
    """Calls the hook with the module, before whoever imports it can take anything from it."""
    if name in sys.modules:
        hook(sys.modules[name])
        return
    _finder.hooks[name] = hook
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Has calls of a function or a method go to `wrapper(original, *arguments)`.

    A name that the installed version of the library lacks is left alone.
    """
    found = inspect.getattr_static(owner, name, None)
    if found is None:
        return
    is_bound = isinstance(found, classmethod | staticmethod)
    original = found.__func__ if is_bound else found

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, type(found)(wrapped) if is_bound else wrapped)


def first_argument(method: Callable[..., Any], arguments: Sequence[Any], options: Any) -> Any:
    """What a call gives for the parameter after `self`, by position or by name."""
    if arguments:
        return arguments[0]
    names = list(inspect.signature(method).parameters)[1:2]
    return options.get(names[0]) if names else None
