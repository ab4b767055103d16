"""`report.html`: a page that needs no other file. Its figures can be saved as SVG too."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from ensdiv import __version__
from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.selection import Selection
from ensdiv.conditions import ALL_CONDITIONS, CLEAN
from ensdiv.console import printable
from ensdiv.formats.frame import Frame
from ensdiv.metrics.averages import MEAN_MAIN
from ensdiv.report import (
    agreement,
    choice,
    classes,
    data_coverage,
    ensemble_gain,
    headline,
    heat,
    misses,
    overview,
    photos,
    requirements,
    speed,
    standing,
    wording,
)
from ensdiv.report.heat import HeatFigure, Menus
from ensdiv.report.retention import STANDARD, retentions
from ensdiv.report.scatter import Scatter
from ensdiv.storage import write_text
from ensdiv.storage.ownership import claim, is_ours
from ensdiv.storage.paths import shown
from ensdiv.tasks.parts import Section

PAPER_CONDITIONS = ("clean", "gaussian_blur:5", "contrast:4")
PAPER_K = 10
Titles = dict[str, str]
SLOT = "<!--choice-->"
"""Marks both ends of the selection in a page. No name can spell it, as names are escaped."""


def write_page(
    comparison: Comparison, path: Path, embed_photos: bool = False, fitted: Frame | None = None
) -> None:
    """`fitted` is the runs' frame with the user's function, if the command was given that."""
    joined = comparison.joined
    variant = (
        comparison.damage[0].case.variant if comparison.damage else next(iter(joined.variants))
    )
    worst = comparison.damage[0].condition if comparison.damage else joined.conditions[0]
    ks = joined.task.report.ks
    page = _render(
        "report.html.j2",
        comparison,
        now=datetime.now(timezone.utc),
        variant=variant,
        matrices=heat.matrices(comparison, Menus(variant, condition=str(worst))),
        heat_map=_heat_map(comparison, variant),
        curves=[r for v in joined.variants for k in ks for r in retentions(comparison, v, k)],
        potentials=ensemble_gain.potentials(comparison, variant),
        damage=photos.galleries(joined, comparison.damage, fitted),
        address=photos.embedded if embed_photos else cache(partial(photos.saved_beside, path)),
        not_measured=list(_not_measured(comparison)),
        lookup=heat.lookup(comparison),
    )
    write_text(path, page)


def first_screen(comparison: Comparison) -> str:
    """As a piece of HTML for a notebook, whose own styles it leaves alone."""
    styles = re.sub(r"(:root|body) \{", "& {", _render("report.css", comparison))
    screen = _render("first_screen.html.j2", comparison, now=None)
    return f'<div class="ensdiv"><style>.ensdiv {{\n{styles}}}</style>\n{screen}</div>'


def add_selection(selection: Selection, path: Path) -> bool:
    """Put a selection into a finished page, whose verdict stays. False if there is no such page."""
    parts = path.read_text("utf-8", "replace").split(SLOT) if is_ours(path) else []
    if len(parts) != 3:
        return False
    parts[1] = _templates().get_template("choice.html.j2").render(selection=selection)
    write_text(path, SLOT.join(parts))
    return True


def write_figures(comparison: Comparison, folder: Path) -> None:
    """Write each variant's figures as `<variant>/<figure>.svg`, at top-1 and at the paper's k."""
    selection = comparison.selection
    figures: dict[Path, Scatter | HeatFigure | None] = {
        folder / "latency.svg": speed.plot(comparison),
        folder / "choice.svg": choice.plot(selection) if selection else None,
    }
    for variant in comparison.joined.variants:
        own = folder / quote(variant, safe="@")
        figures[own / "heat-map.svg"] = _heat_map(comparison, variant)
        figures[own / "potential.svg"] = ensemble_gain.potential(comparison, variant)
        for k, ending in ((1, ".svg"), (PAPER_K, f".top{PAPER_K}.svg")):
            for condition in _papers_conditions(comparison):
                if matrices := heat.matrices(comparison, Menus(variant, k, condition)):
                    figures[own / f"{matrices.name}{ending}"] = matrices
            for curves in retentions(comparison, variant, k):
                origin = "" if curves.origin == STANDARD else f"-{curves.origin}"
                figures[own / f"retention{origin}{ending}"] = curves.figure
    claim(path for path, figure in figures.items() if figure)
    for path, figure in figures.items():
        if figure:
            write_text(path, _render("sheet.svg.j2", comparison, figure=figure))


def _papers_conditions(comparison: Comparison) -> list[str]:
    """The paper's three conditions, with others in place of those that the run lacks."""
    present = [str(condition) for condition in comparison.joined.conditions]
    return list(dict.fromkeys([*filter(present.__contains__, PAPER_CONDITIONS), *present]))[:3]


def _heat_map(comparison: Comparison, variant: str) -> HeatFigure | None:
    worst = (d.case.subject for d in comparison.damage if d.case.variant == variant)
    subject = next(worst, comparison.joined.variants[variant].roster.subjects[-1])
    return heat.heat_map(comparison, Menus(variant, subject=subject))


def _contents(opening: Titles, middle: Titles, last: Titles, own: Sequence[Section]) -> Titles:
    """With the task's own sections in their places."""
    leading = {section.id: section.title for section in own if section.leads}
    return opening | leading | middle | {section.id: section.title for section in own} | last


def _not_measured(comparison: Comparison) -> Iterator[str]:
    joined, task = comparison.joined, comparison.joined.task
    if CLEAN not in joined.conditions:
        yield "Clean images."
    if absent := len(set(ALL_CONDITIONS) - {CLEAN, *joined.conditions}):
        whose = f"{task.report.benchmark}'s" if task.report.benchmark else "the standard"
        yield f"{absent} of {whose} {len(ALL_CONDITIONS) - 1} corrupted conditions."
    with_mean = {key.variant for key in comparison.table if key.condition == MEAN_MAIN}
    lacking = ", ".join(name for name in joined.variants if name not in with_mean)
    applies = task.metrics.has_main_mean(joined.images, joined.model_labelled)
    if missing := task.report.without_main_mean(applies, joined.model_labelled, lacking):
        yield missing
    if not comparison.speeds.found:
        yield "Latency, throughput and power: `ensdiv bench` measures them."
    yield "Anything about images unlike these: the intervals cover only the sampling of images."


def _render(template: str, comparison: Comparison, **context: object) -> str:
    shared = {"c": comparison, "joined": comparison.joined, "short": overview.letters(comparison)}
    return _templates().get_template(template).render(shared | context)


def _for_others(value: object) -> object:
    """Remove absolute paths and control characters from whatever a template prints."""
    is_text = type(value) is str or isinstance(value, Path)  # A macro's markup is done already.
    return printable(shown(str(value))) if is_text else value


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("ensdiv.report"),
        autoescape=True,
        finalize=_for_others,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(
        agreement=agreement,
        choice=choice,
        classes=classes,
        requirements=requirements,
        data_coverage=data_coverage,
        standing=standing,
        misses=misses,
        headline=headline,
        potential=ensemble_gain,
        overview=overview,
        speed=speed,
        wording=wording,
        version=__version__,
        contents=_contents,
        SLOT=SLOT,
        SHEET_WIDTH=heat.SHEET_WIDTH,
    )
    return environment
