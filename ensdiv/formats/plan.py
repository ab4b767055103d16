"""A plan: every decision of a calibration, as a file that can be edited and applied again."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from ensdiv.formats.frame import IMAGENET
from ensdiv.storage import FORMAT

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Offset = Annotated[int, Field(ge=0, le=128)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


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
    output_scale: Positive | None = None
    """One step of its output, where a LayerNorm reads that. None leaves it in FP16."""
    offset: Offset = 0
    """The steps by which its input is lowered before it is rounded. Its bias adds them back."""
    skip_offset: Offset = 0
    """The same for its residual."""

    @property
    def side_scale(self) -> float | None:
        """A layer has a residual or a LayerNorm after it, and never both."""
        return self.skip_scale or self.output_scale


@dataclass(frozen=True)
class Learned:
    """What distillation changed in one layer."""

    bias: list[Finite] | None = None
    """What is added to each output channel."""
    rounding: str | None = None
    """The steps that are added to each rounded weight: int8 in its order, as zlib and base64."""


@dataclass(frozen=True)
class Plan:
    weights: str
    """The hash of the member's weights: a plan fits no others."""
    precision: Literal["int8", "fp8"]
    made_from: str
    """A hash of the calibration photos and the recipe."""
    kl: dict[str, float]
    """The final plan's KL from FP32, by condition. It is measured on the `held_back` photos."""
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
    preprocessing: str = str(IMAGENET)
    """How those photos were fitted to the frame."""
    balanced: bool = False
    """Whether each kernel's weights are rounded so that their errors cancel, or to the nearest."""
    held_back: int = 0
    """How many photos were kept from the recipe. If none, `kl` is of those that it saw."""
    learned: dict[str, Learned] = field(default_factory=dict)

    def decisions(self) -> dict[str, Any]:
        """What a graph's hash covers. Stored graphs depend on these exact terms."""
        terms: dict[str, Any] = asdict(self) | {"format": 1}
        del terms["preprocessing"]
        for entry in terms["layers"].values():
            for key in ("output_scale", "offset", "skip_offset"):
                if not entry[key]:
                    del entry[key]
        later = ("balanced", "held_back", "learned")  # Their defaults describe earlier plans.
        return {key: value for key, value in terms.items() if value or key not in later}
