"""How quantization plans are made."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from ensdiv.conditions import Condition, at_each_severity, own_names_in, parse_conditions
from ensdiv.errors import UserError
from ensdiv.options.declare import Options, one_of, option, within

_BEFORE_LEARNING = (
    *("clean", "contrast:5", "fog:5", "brightness:5"),
    *("gaussian_noise:5", "gaussian_blur:5", "snow:5", "jpeg_compression:5"),
)
SEARCH_CONDITIONS = (*_BEFORE_LEARNING, "impulse_noise:5", "glass_blur:5")
"""Weak signal, strong signal, noise, blur, weather and coding: each strains other layers."""

_search = partial(option, panel="Quantization")


@dataclass(frozen=True)
class Recipe(Options):
    name: str = _search(
        "robust",
        "robust searches and learns. plain is min-max on clean photos, for comparison.",
        one_of("recipe", "robust", "plain"),
        flag="--recipe",
    )
    conditions: tuple[str, ...] = _search(
        SEARCH_CONDITIONS,
        "The conditions to calibrate in, as in clean,fog:5.",
        parse=lambda text, flag: tuple(text.split(",")),
        flag="--search-conditions",
        shown="clean, and nine at severity 5",
        metavar="LIST",
    )
    max_kl: float = _search(0.02, "The most KL from FP32, averaged over those conditions.")
    max_worst_kl: float = _search(0.08, "The same, in any one of them.")
    steps: int | None = _search(
        None,
        "How many steps to learn INT8 for. 0 learns nothing.",
        within(0, 1_000_000),
        flag="--learning-steps",
        shown="by the model and the device",
    )
    focus: tuple[str, ...] = _search(
        (), "Conditions that get half of the learning, and must each keep max_kl.", flag=""
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.max_kl > 0 and self.max_worst_kl > 0):
            raise UserError("A KL budget must be above 0, such as 0.02.")
        object.__setattr__(self, "conditions", (*dict.fromkeys((*self.conditions, *self.focus)),))
        # Whether the user's own exist shows once an export is given their functions.
        parse_conditions(self.conditions, at_each_severity(own_names_in(self.conditions)))

    def focused(self, conditions: Iterable[Condition]) -> tuple[Condition, ...]:
        """The `focus`, given the search `conditions`."""
        return parse_conditions(self.focus, conditions) if self.focus else ()

    def before_learning(self) -> dict[str, Any] | None:
        """This recipe in the plans of the releases that learned nothing, if they had it."""
        terms = asdict(self)
        if terms.pop("steps") is not None or terms.pop("focus"):
            return None
        is_default = self.conditions == SEARCH_CONDITIONS
        return terms | {"conditions": _BEFORE_LEARNING} if is_default else terms
