"""Which precision each member has in each variant."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ensdiv.errors import UserError, unknown
from ensdiv.formats.manifest import PRECISIONS
from ensdiv.formats.repair import ENDING


def plan_variants(
    members: Sequence[str], precisions: str | Iterable[str], mixes: Mapping[str, Mapping[str, str]]
) -> dict[str, dict[str, str]]:
    """FP32 is always among them: every change is measured from it."""
    asked = precisions.split(",") if isinstance(precisions, str) else precisions
    uniform = ["fp32", *(_precision(text) for text in asked if text.strip())]
    variants = {precision: dict.fromkeys(members, precision) for precision in uniform}
    for name, mix in mixes.items():
        if (
            name in PRECISIONS
            or name.endswith(ENDING)
            or not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name)
        ):
            raise UserError(
                f"A mix cannot be called {name!r}. Use lower-case letters, digits and hyphens, "
                f"and neither the name of a precision nor the ending {ENDING}."
            )
        if stray := [member for member in mix if member not in members]:
            raise unknown(f"member in the mix {name}:", stray[0], members)
        if missing := [member for member in members if member not in mix]:
            raise UserError(f"The mix {name} gives no precision for {missing[0]}. Add one.")
        variants[name] = {member: _precision(mix[member]) for member in members}
    return variants


def _precision(text: str) -> str:
    precision = text.strip().lower()
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    return precision
