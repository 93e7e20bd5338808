"""Composing beside a program that uses Hydra itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf.basecontainer import BaseContainer

# What starting Hydra's engine changes. Its plugins and its store of configs are only read.
CHANGED: tuple[type, ...] = (GlobalHydra, JobRuntime, VersionBase)


@contextmanager
def own_hydra() -> Iterator[None]:
    """Set the caller's Hydra aside. Its own `set_state` would hand back copies."""
    theirs = {
        kind: Singleton._instances.pop(kind) for kind in CHANGED if kind in Singleton._instances
    }
    resolvers = dict(BaseContainer._resolvers)
    try:
        yield
    finally:
        for kind in CHANGED:
            Singleton._instances.pop(kind, None)
        Singleton._instances.update(theirs)
        BaseContainer._resolvers.update(resolvers)
