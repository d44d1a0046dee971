"""Gives classes and functions a public module path, which is the one that pickles record."""

from collections.abc import Callable


def set_module[T: Callable[..., object]](module: str) -> Callable[[T], T]:
    """Return a decorator that sets `__module__`. The package `module` must export the object."""

    def decorate(target: T) -> T:
        target.__module__ = module
        return target

    return decorate
