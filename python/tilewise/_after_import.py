"""Registers with another package whichever of the two is imported first, without paying for its import."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType


def import_after(trigger: str, follower: str) -> None:
    """Imports `follower` as soon as `trigger` has been imported."""
    if trigger in sys.modules:
        _follow(trigger, follower)
    else:
        sys.meta_path.insert(0, _Finder(trigger, follower))


def _follow(trigger: str, follower: str) -> None:
    try:
        importlib.import_module(follower)
    except Exception as error:  # A release that we do not fit must still work without us.
        warnings.warn(f"tilewise cannot register with {trigger}: {error}", stacklevel=2)


class _Finder:
    def __init__(self, trigger: str, follower: str) -> None:
        self.trigger = trigger
        self.follower = follower

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.trigger:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_follow(module: ModuleType) -> None:
                execute(module)
                _follow(self.trigger, self.follower)

            spec.loader.exec_module = execute_and_follow  # type: ignore[method-assign]
        return spec
