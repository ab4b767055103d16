"""The files that `compare` writes. None of them may outlive what it says."""

import re
from contextlib import suppress
from pathlib import Path

from ensdiv.errors import UserError
from ensdiv.formats import toml_files
from ensdiv.storage import exclusive
from ensdiv.storage.ownership import claim, is_ours, move, prune, remove

FILES = (
    *("verdict.json", "summary.md", "junit.xml", "report.html"),
    *("metrics.csv", "classes.csv", "coverage.csv", "newly-wrong.csv"),
)
"""Removed in this order and written in the reverse, so `verdict.json` implies all the others."""

PREVIOUS = "previous-verdict"
PHOTOS = "report-photos"
"""The folder of the page's thumbnails."""

_FIGURE = re.compile(r"(latency|choice|heat-map|potential|(retention|matrices)(-.+|\.top10)?)\.svg")


def conclusions_in(folder: Path) -> list[Path]:
    files = (*(folder / name for name in FILES), *_figures(folder), *folder.glob(f"{PHOTOS}/*.jpg"))
    return list(filter(is_ours, files))


def claim_figures(folder: Path) -> None:
    claim(_figures(folder))


def _figures(folder: Path) -> list[Path]:
    files = (*folder.glob("figures/*.svg"), *folder.glob("figures/*/*.svg"))
    return [file for file in files if _FIGURE.fullmatch(file.name)]


def withdraw(folder: Path) -> None:
    """Set an earlier verdict aside, so that a command that then fails leaves none standing.

    Then stop if a file of the user's is where the next verdict goes.
    """
    if conclusions_in(folder):
        with exclusive(folder):
            if is_ours(folder / FILES[0]):
                forget_withdrawn(folder)
            remove(folder / "junit.xml")  # A CI system would find it anywhere.
            files = conclusions_in(folder)
            for file in files:
                try:
                    move(file, folder / PREVIOUS / file.relative_to(folder))
                except (UserError, FileExistsError, NotADirectoryError):
                    file.unlink()  # Its place is the user's, and it must not stay.
            _prune_above(files, folder)
    claim(folder / name for name in FILES)


def withdraw_study(study: str | Path) -> None:
    """Set aside the verdict of the run that a study file names, even if the file is invalid."""
    with suppress(UserError):
        table = toml_files.read_table(toml_files.find(study, "study", "export"))
        if "members" in table:
            withdraw(Path("runs", str(table.get("name", "study"))))


def forget_withdrawn(folder: Path) -> None:
    if discard(folder / PREVIOUS):
        prune(folder / PREVIOUS)


def discard(folder: Path) -> list[Path]:
    """Delete its conclusions, and return them."""
    files = conclusions_in(folder)
    for file in files:
        file.unlink(missing_ok=True)
    _prune_above(files, folder)
    return files


def _prune_above(files: list[Path], folder: Path) -> None:
    inner = {above for file in files for above in file.relative_to(folder).parents[:-1]}
    for name in sorted(inner, reverse=True):
        prune(folder / name)


def folder_of(
    runs: list[Path], out: str | Path | None, reference: str | Path | None
) -> Path | None:
    """Where a comparison will write: `out`, or the first run that is not its reference."""
    if out is not None:
        return Path(out)
    earlier = {
        Path(text).resolve()
        for text in (str(reference), str(reference).partition("@")[2])
        if reference and text
    }
    return next((run for run in runs if run.resolve() not in earlier), None)
