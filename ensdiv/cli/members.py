"""The flags of `export` that describe single members."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ensdiv.cli.flags import assignments
from ensdiv.errors import UserError, unknown

if TYPE_CHECKING:
    from ensdiv.formats.manifest import Source


def named(sources: Sequence["Source"], texts: list[str] | None) -> list["Source"]:
    """`--name FILE=NAME`, or bare names in the order of the members or of the user's own files."""
    names = {}
    bare = [name.strip() for text in texts or () if "=" not in text for name in text.split(",")]
    if bare:
        own = [i for i, source in enumerate(sources) if source.checkpoint or source.is_onnx]
        places = own if len(bare) == len(own) else range(len(sources))
        if len(bare) != len(places) or not all(bare):
            raise UserError(
                f"--name gives {len(bare)} names for {len(sources)} members. Give one for each, in "
                "their order, or write --name FILE=NAME."
            )
        names = dict(zip(places, bare, strict=True))
    files = [source.checkpoint or source.model for source in sources]
    for key, name in assignments((t for t in texts or () if "=" in t), "--name", "cnn").items():
        meant = [
            i
            for i, source in enumerate(sources)
            if key in (files[i], source.member, f"{source.model}={files[i]}")
        ]
        if len(meant) != 1:
            raise UserError(f"--name needs one of these before its '=': {', '.join(files)}.")
        names[meant[0]] = name
    return [replace(source, name=names.get(i)) for i, source in enumerate(sources)]


def by_member(
    texts: Iterable[str] | None,
    flag: str,
    example: str,
    members: Sequence[str],
    unnamed: Sequence[str] = (),
) -> dict[str, str]:
    """Read repeated MEMBER=VALUE. A bare VALUE is for those of `unnamed` that have none."""
    bare = [text for text in texts or () if "=" not in text and unnamed]
    if len(set(bare)) > 1:
        raise UserError(f"{flag} has several values. Name each one's member: {flag} {example}.")
    values = assignments((text for text in texts or () if text not in bare), flag, example)
    if stray := [name for name in values if name not in members]:
        raise unknown("member", stray[0], members)
    return {name: text for text in bare for name in unnamed} | values


def colours(text: str | None, flag: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(map(float, text.strip("[]() ").split(",")))
    except ValueError:
        raise UserError(
            f"{flag} {text} is not three numbers, such as 0.5,0.5,0.5, nor one for all channels."
        ) from None


def number(text: str | None, flag: str, kind: type) -> Any:
    try:
        return None if text is None else kind(text)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise UserError(f"{flag} is {text}. Give {wanted}.") from None
