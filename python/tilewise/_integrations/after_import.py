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
    # A finder from before a reload is of another class.
    elif not any(
        type(each).__module__ == __name__ and vars(each)["trigger"] == trigger for each in sys.meta_path
    ):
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
        self.is_asking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another package's hook may ask every finder in turn, as this one does.
        if name != self.trigger or self.is_asking:
            return None
        self.is_asking = True
        try:
            specs = (
                each.find_spec(name, path, target) for each in sys.meta_path if hasattr(each, "find_spec")
            )
            spec = next(filter(None, specs), None)
        finally:
            self.is_asking = False
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_follow(module: ModuleType) -> None:
                execute(module)
                _follow(self.trigger, self.follower)

            spec.loader.exec_module = execute_and_follow  # type: ignore[method-assign]
        return spec
