"""The summary in a terminal. Everything goes through `Text`, so a name is never read as markup."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.selection import Selection
from ensdiv.console import printable
from ensdiv.formats.report_files import FILES
from ensdiv.report import choice, headline, overview, requirements, standing, wording
from ensdiv.report.grid import Cell, Grid

STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow", None: ""}

FIGURE = re.compile(r"\d\S* (pt|ms)\b( \[\S+, \S+\])?|\d\S* \[\S+, \S+\]")
"""A number with its unit and its interval, which stay on one line."""


def print_summary(comparison: Comparison, console: Console) -> None:
    """Print the summary, with the verdict last so that it stays on the screen."""
    joined, short = comparison.joined, overview.letters(comparison)
    console.print(Text(f"\n{_wrapped(headline.setting(comparison), console.width)}\n"))
    for member, family in joined.families.items():
        console.print(
            Text.assemble((short[member], "bold"), f"  {member} ", (f"({family})", "dim"))
        )
    for name in joined.variants:
        build = overview.changes if name in joined.references else overview.levels
        _print_grid(console, build(comparison, name))
    legend = joined.task.report.legend
    if comparison.judgements:
        legend += joined.task.report.drift_legend + (
            " A change in pt is in percentage points, and one in % is "
            "relative to the reference. * marks a failed check, and [ ] a 95% interval."
        )
    console.print(Text(f"\n{_wrapped(legend, console.width)}", "dim"))
    _print_grid(console, overview.side_by_side(comparison))

    if comparison.judgements:
        console.print(Text("\nResults, worst first, each with its worst check", "bold"))
        results = [
            (
                Text(j.verdict, STYLES[j.verdict]),
                [f"{short[j.case.subject]} in {j.case.variant}: {headline.reason(j)}."],
            )
            for j in overview.leading(comparison)
        ]
        _print_labelled(console, [*results, (Text(), [overview.left_out(comparison)])])

    _print_requirements(comparison, console)
    own = overview.own_limits(comparison)
    if own.rows:
        console.print(Text(f"\n{own.title}", "bold"))
        said = (
            (_text(result), [f"{who.text}: {what.text}: {figure.text}, limit {limit.text}."])
            for result, who, what, figure, limit, _ in own.rows
        )
        _print_labelled(console, said)

    console.print()
    verdict = Text(comparison.verdict.upper(), f"bold {STYLES[comparison.verdict]}")
    lines = [
        (Text("Test"), [headline.tested(comparison)]),
        (verdict, [headline.summary(comparison)]),
        (Text("Figures"), list(standing.figures(comparison))),
        *((Text(label), said) for label, said in headline.details(comparison).items()),
    ]
    _print_labelled(console, lines)
    console.print(Text(f"\nThe report is {comparison.out / 'report.html'}"), soft_wrap=True)
    console.print(f"Beside it: {wording.listed(f for f in FILES if f != 'report.html')}.")


def _print_requirements(comparison: Comparison, console: Console) -> None:
    short, lines = overview.letters(comparison), []
    for outcome in requirements.leading(comparison):
        case, result = outcome.case, outcome.result
        if not (outcome.is_of_reference and comparison.judgements):
            whose = f"{outcome.requirement.id}, for {short[case.subject]} in {case.variant}"
            said = [
                f"{whose}. {outcome.requirement.text}",
                *requirements.findings(comparison, outcome),
            ]
            lines.append((Text(result, STYLES[requirements.VERDICTS[result]]), said))
    if lines:
        console.print(Text("\nRequirements, each at its worst", "bold"))
        _print_labelled(console, lines)


def print_selection(selection: Selection, console: Console) -> None:
    console.print(Text(f"{choice.extent(selection)}\n"))
    for member, letter in overview.lettered(selection.members).items():
        console.print(Text.assemble((letter, "bold"), f"  {member}"))
    _print_grid(console, choice.front(selection, intervals=False))
    _print_grid(console, choice.combiners(selection))
    console.print(Text("\n".join((*choice.fits(selection), choice.LEGEND, "")), "dim"))
    lines = [(Text("Choice"), list(choice.summary(selection))), (Text("Note"), selection.notes)]
    _print_labelled(console, lines)


def _wrapped(sentence: str, width: int) -> str:
    glued = FIGURE.sub(lambda figure: figure[0].replace(" ", "\xa0"), printable(sentence))
    return textwrap.fill(glued, max(width, 20), break_on_hyphens=False).replace("\xa0", " ")


def _print_labelled(console: Console, lines: Iterable[tuple[Text, Sequence[str]]]) -> None:
    lines = [(label, sentences) for label, sentences in lines if any(sentences)]
    width = console.width - 2 - max(len(label) for label, _ in lines)
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="bold")
    table.add_column(overflow="fold")
    for label, sentences in lines:
        table.add_row(label, Text("\n".join(_wrapped(sentence, width) for sentence in sentences)))
    console.print(table)


def _print_grid(console: Console, grid: Grid) -> None:
    """Print a table. Only headings are wrapped, and columns that do not fit go into another."""
    if not grid.rows:
        return
    columns = [list(map(_text, cells)) for cells in zip(*grid.rows, strict=True)]
    widths = [
        max(*map(len, heading.split() or [""]), *(cell_len(text.plain) for text in column))
        for heading, column in zip(grid.headings, columns, strict=True)
    ]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= console.width else 1
    console.print(Text(f"\n{grid.title}", "bold"))
    for shown in _fitting([width + gap for width in widths], console.width + gap):
        table = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0), header_style="dim")
        for i in shown:
            heading = textwrap.fill(grid.headings[i], max(widths[i], 1), break_on_hyphens=False)
            is_words = grid.headings[i] in ("", "verdict")
            table.add_column(
                Text(heading), justify="left" if is_words else "right", overflow="fold"
            )
        for row in zip(*(columns[i] for i in shown), strict=True):
            table.add_row(*row)
        console.print(table)


def _text(cell: Cell) -> Text:
    """A failed figure is starred, for logs that have no colour."""
    star = "*" if cell.verdict == "fail" and cell.text != "fail" else ""
    return Text(printable(cell.text) + star, STYLES[cell.verdict])


def _fitting(widths: Sequence[int], room: int) -> Iterator[list[int]]:
    """The columns of each table. The first, which names the rows, is in all of them."""
    shown = [0]
    for column in range(1, len(widths)):
        if len(shown) > 1 and sum(widths[i] for i in shown) + widths[column] > room:
            yield shown
            shown = [0]
        shown.append(column)
    yield shown
