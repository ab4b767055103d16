"""How quantization plans are made."""

from dataclasses import dataclass
from functools import partial

from ensdiv.conditions import at_each_severity, own_names_in, parse_conditions
from ensdiv.errors import UserError
from ensdiv.options.declare import Options, one_of, option

SEARCH_CONDITIONS = (
    *("clean", "contrast:5", "fog:5", "brightness:5"),
    *("gaussian_noise:5", "gaussian_blur:5", "snow:5", "jpeg_compression:5"),
)
"""Weak signal, strong signal, noise, blur, weather and coding: each strains other layers."""

_search = partial(option, panel="Quantization")


@dataclass(frozen=True)
class Recipe(Options):
    name: str = _search(
        "robust",
        "robust searches. plain is min-max on clean photos, for comparison.",
        one_of("recipe", "robust", "plain"),
        flag="--recipe",
    )
    conditions: tuple[str, ...] = _search(
        SEARCH_CONDITIONS,
        "The conditions to calibrate in, as in clean,fog:5.",
        parse=lambda text, flag: tuple(text.split(",")),
        flag="--search-conditions",
        shown="clean, and seven at severity 5",
        metavar="LIST",
    )
    max_kl: float = _search(0.02, "The most KL from FP32, averaged over those conditions.")
    max_worst_kl: float = _search(0.08, "The same, in any one of them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.max_kl > 0 and self.max_worst_kl > 0):
            raise UserError("A KL budget must be above 0, such as 0.02.")
        # Whether the user's own exist shows once an export is given their functions.
        parse_conditions(self.conditions, at_each_severity(own_names_in(self.conditions)))
