"""A study's runs often begin with the same backbone, and copying one is quicker than drawing its
random weights again. Needs no torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

_latest = ContextVar[dict[str, Any] | None]("latest", default=None)


@contextmanager
def reusing_backbones() -> Iterator[None]:
    """Within the block, `reused` keeps the latest backbone."""
    token = _latest.set({})
    try:
        yield
    finally:
        _latest.reset(token)


def reused[Backbone](key: str, build: Callable[[], Backbone]) -> Backbone:
    """As `build()`, which gives the same for the same `key`."""
    latest: dict[str, Backbone] | None = _latest.get()
    if latest is None:
        return build()
    if key not in latest:
        latest.clear()
        latest[key] = build()
    return deepcopy(latest[key])
