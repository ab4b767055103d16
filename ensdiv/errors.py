"""The one exception that is the user's to fix. Anything else that escapes is a bug of ours."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the fix."""


def unknown(kind: str, name: str, valid: Iterable[str], hint: str = "") -> UserError:
    """The error for a name outside a known set, with the nearest valid one."""
    valid = list(valid)
    nearest = get_close_matches(name.lower(), valid, n=1)
    fix = (
        f"Did you mean {nearest[0]!r}?" if nearest else hint or f"Choose from: {', '.join(valid)}."
    )
    return UserError(f"Unknown {kind} {name!r}. {fix}")
