"""A plan: every decision of a calibration, as a file that can be edited and applied again."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from ensdiv.conditions import parse_conditions
from ensdiv.errors import UserError, unknown
from ensdiv.storage import FORMAT

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Finite = Annotated[float, Field(allow_inf_nan=False)]

SEARCH_CONDITIONS = (
    *("clean", "contrast:5", "fog:5", "brightness:5"),
    *("gaussian_noise:5", "gaussian_blur:5", "snow:5", "jpeg_compression:5"),
)
"""Weak signal, strong signal, noise, blur, weather and coding: each strains other layers."""


@dataclass(frozen=True)
class Recipe:
    """How plans are made."""

    name: str = "robust"
    """`robust` searches. `plain` is min-max on clean photos, for comparison."""
    conditions: tuple[str, ...] = SEARCH_CONDITIONS
    max_kl: float = 0.02
    """The most KL from FP32 that the search accepts, averaged over `conditions`."""
    max_worst_kl: float = 0.08
    """The same, in any one of them."""

    def __post_init__(self) -> None:
        if self.name not in ("robust", "plain"):
            raise unknown("recipe", self.name, ("robust", "plain"))
        if not (self.max_kl > 0 and self.max_worst_kl > 0):
            raise UserError("A KL budget must be above 0, such as 0.02.")
        parse_conditions(self.conditions)


@dataclass(frozen=True)
class LayerPlan:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    precision: Literal["int8", "fp8", "fp16"]
    scale: Positive
    """One quantization step of the layer's input, after smoothing."""
    skip_scale: Positive | None = None
    """The same for the residual that is added to its output. None leaves that in FP16."""
    sensitivity: float | None = None
    """The KL from FP32 that quantizing this layer alone is predicted to cost."""
    mac_share: float | None = None


@dataclass(frozen=True)
class Plan:
    weights: str
    """The hash of the member's weights: a plan fits no others."""
    precision: Literal["int8", "fp8"]
    made_from: str
    """A hash of the calibration photos and the recipe."""
    kl: dict[str, float]
    """From FP32, by condition, on calibration photos, as the search left the plan."""
    layers: dict[str, LayerPlan]
    too_large: tuple[str, ...] = ()
    """Tensors that would overflow FP16."""
    smoothing: dict[str, list[Positive]] = field(default_factory=dict)
    """What each channel of a layer's input is divided by."""
    input_means: dict[str, list[Finite]] = field(default_factory=dict)
    """Each channel's mean after smoothing, with which biases make up for rounded weights."""
    photos: dict[str, int] = field(default_factory=dict)
    """The size in bytes of each calibration photo, by its SHA-256."""
    format: int = FORMAT
