"""`harm.json`: the layers that do the most harm in the graphs that failed."""

from dataclasses import dataclass

from ensdiv.storage import FORMAT

FILE = "harm.json"


@dataclass(frozen=True)
class LayerHarm:
    name: str
    """The node's name in the quantized graph."""
    harm_share: float
    mac_share: float


@dataclass(frozen=True)
class Harm:
    """One member in one variant, on a few of a run's images in one condition."""

    variant: str
    member: str
    condition: str = ""
    images: int = 0
    layers: tuple[LayerHarm, ...] = ()
    """The worst first."""
    left_without: float | None = None
    """The share of the distance from FP32 that was measured with those layers' rounding off."""
    why_not: str | None = None
    """What kept the layers from being ranked."""


@dataclass(frozen=True)
class StoredHarms:
    harms: dict[str, Harm]
    """By a hash of the graph, the images and the conditions that it lost in."""
    format: int = FORMAT
