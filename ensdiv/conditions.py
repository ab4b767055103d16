"""Conditions: `clean`, one of ImageNet-C's corruptions at a severity, or one of the user's own."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from ensdiv.errors import UserError, unknown

MAIN_CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
EXTRA_CORRUPTIONS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
CORRUPTIONS = MAIN_CORRUPTIONS + EXTRA_CORRUPTIONS
SEVERITIES = (1, 2, 3, 4, 5)

GENERATOR_VERSION = 2
"""Raised whenever the same arguments would give other pixels, in any corruption."""

_CHANGED_IN = {2: ("defocus_blur", "elastic_transform")}
"""The corruptions that each version of the generator changed. Version 1 made these two with an FFT
and with float64, whose rounding no kernel repeats."""

LONGEST_NAME = 32

_RESERVED = re.compile(r"all|worst|mean_.*|nan|null|con|prn|aux|nul|(com|lpt)\d")
"""Words of `--conditions` and the results, a CSV reader's empty cell, and Windows' devices."""


@dataclass(frozen=True)
class Condition:
    corruption: str
    severity: int
    """From 1 to 5. It is 0 for `clean`, and for an imported condition that has none."""

    def __str__(self) -> str:
        return f"{self.corruption}:{self.severity}" if self.severity else self.corruption

    @property
    def slug(self) -> str:
        """The spelling in file names, such as `contrast-4`."""
        return str(self).replace(":", "-")

    @property
    def is_own(self) -> bool:
        """Whether it is the user's, and so neither `clean` nor ImageNet-C's."""
        return self.corruption != "clean" and self.corruption not in CORRUPTIONS


CLEAN = Condition("clean", 0)
ALL_CONDITIONS = (CLEAN, *(Condition(name, s) for name in CORRUPTIONS for s in SEVERITIES))
_PLACES = {condition: place for place, condition in enumerate(ALL_CONDITIONS)}


def pixel_version(conditions: Iterable[Condition], generator: int = GENERATOR_VERSION) -> int:
    """The earliest version of the generator that makes these conditions as this version does."""
    names = {condition.corruption for condition in conditions}
    while generator > 1 and names.isdisjoint(_CHANGED_IN.get(generator, names)):
        generator -= 1
    return generator


def at_each_severity(names: Iterable[str]) -> list[Condition]:
    return [Condition(name, severity) for name in names for severity in SEVERITIES]


def in_order(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """Sort, without repeats: clean, then ImageNet-C's in its order, then the user's by name."""
    last = len(_PLACES)
    return tuple(
        sorted(set(conditions), key=lambda c: (_PLACES.get(c, last), c.corruption, c.severity))
    )


def parse_conditions(
    names: str | Iterable[str | Condition], available: Iterable[Condition] = ()
) -> tuple[Condition, ...]:
    """Expand `clean,fog,contrast:4` or `all`. A bare corruption stands for its severities.

    The user's own conditions are known as far as they are `available`.
    """
    known = in_order([*ALL_CONDITIONS, *available])
    conditions = [c for text in _texts(names) for c in _expand(text, known)]
    if not conditions:
        raise UserError("No conditions were given. Name some, as in clean,fog,contrast:4.")
    return tuple(dict.fromkeys(conditions))


def own_names_in(names: str | Iterable[str | Condition]) -> list[str]:
    """The names in `clean,night,glare:2` that can only be the user's own, existing or not."""
    named = dict.fromkeys(_split(text)[0] for text in _texts(names))
    return [own_name(name) for name in named if name not in ("clean", "all", *CORRUPTIONS)]


def condition_named(slug: str) -> Condition:
    """The one condition that a file is named after, such as `contrast-4`, `glare-2` or `night`."""
    name, severity = _split(slug)
    own = own_names_in([slug])
    if own and severity is None:
        return Condition(name, 0)
    condition, *others = parse_conditions([slug], at_each_severity(own))
    if others:
        raise UserError(f"{slug!r} names no severity. Add one, as in contrast-4.")
    return condition


def own_name(text: str) -> str:
    """Validate and normalise the name of a condition of the user's. It must suit a file name."""
    name, severity = _split(text)
    if severity is not None or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(
            f"{text.strip()!r} cannot name a condition. Use the letters a to z, digits and "
            "underscores, as in flicker_50hz. Start with a letter, and do not end with a number "
            "on its own, which would be a severity."
        )
    if len(name) > LONGEST_NAME:
        raise UserError(f"The name {name!r} has over {LONGEST_NAME} characters. Shorten it.")
    if name in ("clean", *CORRUPTIONS) or _RESERVED.fullmatch(name):
        raise UserError(f"The name {name!r} is taken. Use another, such as own_{name}.")
    if meant := _misspelt(name):
        raise UserError(
            f"Unknown corruption {name!r}. Did you mean {meant!r}? If it is your own, give it a "
            f"name that is less alike, such as own_{meant}."
        )
    return name


def spell(conditions: Collection[Condition]) -> str:
    """The shortest text that `--conditions` would read back: `clean, fog, contrast:4`."""

    def is_whole(name: str) -> bool:
        return all(condition in conditions for condition in at_each_severity([name]))

    names = (c.corruption if is_whole(c.corruption) else str(c) for c in in_order(conditions))
    return ", ".join(dict.fromkeys(names))


def _texts(names: str | Iterable[str | Condition]) -> list[str]:
    texts = names.split(",") if isinstance(names, str) else map(str, names)
    return [text for text in texts if text.strip()]


def _split(text: str) -> tuple[str, str | None]:
    """The name, and the severity as it was typed."""
    words = re.split(r"[\s:_-]+", text.strip().lower())
    has_severity = len(words) > 1 and (":" in text or words[-1].isdigit())
    severity = words.pop() if has_severity else None
    return "_".join(words), severity


def _expand(text: str, known: Collection[Condition]) -> Iterable[Condition]:
    name, severity = _split(text)
    if name == "all" and severity is None:
        return known
    named = [condition for condition in known if condition.corruption == name]
    if not named and name != "all":
        error = unknown("corruption", name, dict.fromkeys(c.corruption for c in known))
        raise UserError(f"{error} For conditions of your own, see docs/conditions.md.")
    if severity is None:
        return named
    levels = {str(c.severity): c for c in named if c.severity}
    if not levels:
        raise UserError(f"{name!r} takes no severity. Write {name}, not {text.strip()}.")
    if severity not in levels:
        valid = "1 to 5" if len(levels) == len(SEVERITIES) else " or ".join(levels)
        raise UserError(
            f"{text.strip()!r} has no valid severity. Use {valid}, as in {name}:{max(levels)}."
        )
    return [levels[severity]]


def _misspelt(name: str) -> str | None:
    """The standard name that this is a typo of, if any. A name with an added word is no typo."""
    standard = [known for known in ("clean", *CORRUPTIONS) if f"_{known}_" not in f"_{name}_"]
    swapped = [known for known in standard if sorted(known) == sorted(name)]
    return next(iter(swapped or get_close_matches(name, standard, cutoff=0.85)), None)
