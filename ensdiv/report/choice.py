"""What `select` found, as sentences, tables and a plot that the terminal and the page share."""

from collections.abc import Iterator

from ensdiv.analysis.selection import Option, Selection
from ensdiv.metrics.estimate import Interval
from ensdiv.records.timings import ONE_ENGINE
from ensdiv.report import wording
from ensdiv.report.grid import Cell, Grid
from ensdiv.report.misses import JOINT
from ensdiv.report.overview import lettered
from ensdiv.report.scatter import Panel, Point, Scatter
from ensdiv.tasks import TASKS

OBJECTIVES = {"mean": "mean {accuracy}", "worst": "worst-condition {accuracy}", "joint": "{joint}"}
METHODS = {
    "mean": "the plain mean",
    "temperature": "the temperature-scaled mean",
    "weighted": "the weighted mean",
    "cascade": "a cascade",
}
LEGEND = (
    "~: an estimate, summed from the members' timings.  *: simulated.  >: the choice.  "
    "[ ]: 95% interval."
)


def accuracy(selection: Selection) -> str:
    """The task's word for it, such as `top-1`."""
    metrics = TASKS[selection.task].metrics
    return metrics.table[metrics.accuracy].words


def joint(selection: Selection) -> str:
    """The task's word for what every member gets wrong."""
    return "joint misses" if JOINT in TASKS[selection.task].metrics.table else "joint error"


def extent(selection: Selection) -> str:
    return (
        f"{wording.count(selection.searched, 'candidate')} in "
        f"{wording.count(len(selection.conditions), 'condition')}, timed on {selection.timed_on}. "
        f"Chosen and fitted on {selection.fitting_images:,} source images; every figure is from "
        f"the other {selection.held_out_images:,}."
    )


def summary(selection: Selection) -> Iterator[str]:
    choice, words = selection.choice, accuracy(selection)
    parts = " + ".join(f"{member} in {p}" for member, p in choice.precisions.items())
    how = f", as {METHODS[choice.method]}" if len(choice.precisions) > 1 else ", alone"
    objective = OBJECTIVES[selection.by].format(accuracy=words, joint=joint(selection))
    yield (
        f"{parts}{how}: best by {objective} within "
        f"{selection.budget_ms:g} ms{' (simulated)' if choice.simulated else ''}."
    )
    origin = "an estimate, summed from the members' timings" if choice.estimated else "as timed"
    way = f" ({choice.schedule})" if choice.schedule else ""
    yield f"Latency: {wording.ms(choice.latency_ms)} ms ({selection.statistic}), {origin}{way}."
    is_summed = choice.estimated and choice.method != "cascade"
    if is_summed or choice.schedule not in (None, ONE_ENGINE):
        ms = choice.one_engine_ms
        over = ", which is over the budget" if ms and ms > selection.budget_ms else ""
        took = f"takes {wording.ms(ms)} ms{over}" if ms else "was not timed"
        yield f"That is as separate engines. The one that `ensdiv ship` writes {took}."
    figure = "Model-labelled agreement" if selection.model_labelled else f"Held-out {words}"
    yield (
        f"{figure}, %: {_rate(choice.mean)} on average, and {_rate(choice.worst)} in the worst "
        f"condition, {choice.worst_condition}. "
        f"{joint(selection).capitalize()}, %: {_rate(choice.joint_error)}."
    )


def front(selection: Selection, intervals: bool = True) -> Grid:
    def rate(found: Interval) -> str:
        return _rate(found) if intervals else f"{100 * found.estimate:.1f}"

    rows = (
        [
            Cell(_marked(selection, option, name(selection, option))),
            Cell(_ms(option, option.latency_ms)),
            Cell(rate(option.mean)),
            Cell(rate(option.worst)),
            Cell(option.worst_condition),
            Cell(rate(option.joint_error)),
        ]
        for option in selection.front
    )
    latency, words = f"{selection.statistic} ms", accuracy(selection)
    headings = (
        "",
        latency,
        f"mean {words} %",
        f"worst {words} %",
        "worst condition",
        f"{joint(selection)} %",
    )
    return Grid.of("Pareto front", headings, rows)


def combiners(selection: Selection) -> Grid:
    rows = (
        [
            Cell(_marked(selection, option, option.method)),
            Cell(_ms(option, option.mean_latency_ms)),
            Cell(f"{100 * option.mean.estimate:.1f}"),
            Cell(f"{100 * option.worst.estimate:.1f}", detail=option.worst_condition),
            Cell(wording.interval(option.gain) if option.gain else ""),
            Cell(_rate(option.escalated) if option.escalated else ""),
        ]
        for option in selection.combined
    )
    headings = (
        *("", "mean ms", f"mean {accuracy(selection)} %", f"worst {accuracy(selection)} %"),
        *("gain over the plain mean", "images that need every member %"),
    )
    if not selection.combined:
        return Grid("", (), ())
    plain = selection.combined[0]
    over = ", which is over the budget" if plain.latency_ms > selection.budget_ms else ""
    return Grid.of(f"Combiners of {name(selection, plain)}{over}", headings, rows)


def fits(selection: Selection) -> Iterator[str]:
    """The fitted values."""
    for option in selection.combined[1:]:
        yield f"For {METHODS[option.method]}: {option.combiner}."
    has_cascades = TASKS[selection.task].scores.gives_logits
    if has_cascades and selection.combined and selection.combined[-1].method != "cascade":
        yield "No threshold made a cascade as accurate as the plain mean."


def plot(selection: Selection) -> Scatter:
    others = [option for option in selection.front if option != selection.choice]

    def panel(title: str, figure: str) -> Panel:
        points = [
            Point(
                option.latency_ms,
                100 * getattr(option, figure).estimate,
                "the choice" if chosen else wording.count(len(option.precisions), "member"),
                f"{name(selection, option)}: {_rate(getattr(option, figure))}%",
                "choice" if chosen else "",
                hollow=option.estimated,
            )
            for option, chosen in (*((other, False) for other in others), (selection.choice, True))
        ]
        x_title = f"{selection.statistic} latency, ms"
        return Panel.of(x_title, title, points, selection.budget_ms, is_latency=True)

    title = f"Pareto front, on {selection.held_out_images:,} held-out images"
    if any(option.simulated for option in selection.front):
        title += ", with simulated precisions"
    return Scatter(
        title,
        [
            panel(f"Mean {accuracy(selection)}, %", "mean"),
            panel(f"Worst-condition {accuracy(selection)}, %", "worst"),
            panel(f"{joint(selection).capitalize()}, %", "joint_error"),
        ],
        "Hollow: the latency is an estimate, summed from the members'. Dashed: the budget.",
        selection.model_labelled,
        lettered(selection.members),
    )


def name(selection: Selection, option: Option) -> str:
    """An option's short name, such as `A:int8+C:fp16`."""
    short = lettered(selection.members)
    parts = sorted(f"{short[member]}:{p}" for member, p in option.precisions.items())
    return "+".join(parts) + ("*" if option.simulated else "")


def _marked(selection: Selection, option: Option, text: str) -> str:
    return f"> {text}" if option == selection.choice else text


def _ms(option: Option, ms: float) -> str:
    return f"~{wording.ms(ms)}" if option.estimated else wording.ms(ms)


def _rate(rate: Interval) -> str:
    return f"{100 * rate.estimate:.1f} [{100 * rate.low:.1f}, {100 * rate.high:.1f}]"
