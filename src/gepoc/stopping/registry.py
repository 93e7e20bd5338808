"""Every stop method. A run shows the range of each, and one of them decides."""

from gepoc.stopping import g_epoc, predictive
from gepoc.stopping.method import Method

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        g_epoc.GEpoc(),
        predictive.Predictive(),
    )
}
# In place of a method's name: run every fold.
NO_STOP = "none"


def range_method(name: str, metric: str) -> Method:
    """The method whose range a run goes by: the predictive one, where `name` has none to give."""
    if name != NO_STOP and metric in METHODS[name].metrics:
        return METHODS[name]
    return METHODS[predictive.Predictive.name]
