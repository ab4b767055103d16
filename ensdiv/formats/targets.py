"""Target profiles: what a chip has, and what its engines are built for."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ensdiv.errors import UserError
from ensdiv.formats import toml_files

Batch = Annotated[int, Field(ge=1, le=1024)]


@dataclass(frozen=True)
class Target:
    name: str
    capabilities: tuple[Annotated[str, Field(pattern=r"^SM\d+$")], ...]
    precisions: tuple[Literal["fp32", "fp16", "int8", "fp8"], ...]
    max_batch: Batch
    """Engines take from 1 to this many images."""
    tuned_batch: Batch
    """Their kernels are chosen for this many."""
    workspace_megabytes: Annotated[int, Field(ge=1, le=1 << 20)]

    def require(self, formats: Iterable[str]) -> None:
        if lacking := [name for name in formats if name not in (*self.precisions, "tf32")]:
            raise UserError(
                f"The target {self.name} has no {lacking[0]}. Choose from: "
                f"{', '.join(self.precisions)}."
            )

    def mismatch(self, gpu: str, capability: str) -> str | None:
        """A message if this GPU is not the target."""
        if capability in self.capabilities:
            return None
        ours = " or ".join(self.capabilities)
        return f"The target is {self.name} ({ours}), and this is {gpu} ({capability})."


def read_target(target: str | Path) -> Target:
    """A file, or a ready profile by name."""
    path = toml_files.find(target, "target", "engines")
    return toml_files.parsed(toml_files.read_table(path), Target, path, "docs/boards.md")
