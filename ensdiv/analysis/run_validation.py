"""What rules out a pass by a run's description alone, so that a sweep can say it at its start."""

import re
from collections.abc import Iterator

from ensdiv.data.independence import is_imagenet_validation
from ensdiv.data.order import class_of
from ensdiv.formats.frame import shrinks
from ensdiv.formats.manifest import is_quantized
from ensdiv.records import Run, RunInfo
from ensdiv.records.info import FP32, REFERENCES

_FROM_THE_HUB = re.compile(r"[^/]+/[^/]+|\w+\.\w*in1k\w*")
"""A repository, or a timm name with its tag. A member from a file is named by the file's stem."""

_AGAIN = "Repeat `ensdiv export` and `ensdiv sweep`, which redo only what changes."


def of_run(run: Run) -> Iterator[tuple[str, str]]:
    """Each problem that affects all variants: its cause and fix, and a headline."""
    for name, guess in _guesses(run.info):
        yield (
            f"An earlier ensdiv exported {name}, {guess}. {_AGAIN}",
            f"{name} may not be the model that you deploy.",
        )
    training = run.info.training
    if training and training.among(run.images.ids):
        yield (
            f"{training.finding(run.images.ids)} run.json lists them all. Test on others, or leave "
            "them out of the sweep, with --skip-training.",
            "Test images are in the training set.",
        )
    if _may_be_balanced(run):
        yield (
            f"An earlier ensdiv took the --limit sample of {run.folder}, with as many images of "
            "each class, so it may not stand for its data. Repeat `ensdiv sweep`, which adds what "
            "the sample lacks.",
            "The sample may not have the data's mix of classes.",
        )


def of_variant(run: Run, variant: str) -> Iterator[tuple[str, str]]:
    """Each problem that makes one variant look too good: its cause and fix, and a headline."""
    executions = run.info.variants[variant].values()
    if any(ran.simulated and "simulation" not in ran.version for ran in executions):
        yield (
            f"An earlier ensdiv simulated {variant} in {run.folder}, where its FP16 could not "
            f"overflow. {_AGAIN}",
            f"The simulation of {variant} is outdated.",
        )
    if any(ran.precision not in (*REFERENCES, "fp16") for ran in executions):
        for note in run.info.calibrated_on:
            yield (
                f"{note} Or leave them out of the sweep, with --skip-calibration.",
                "Test images were calibration photos.",
            )


def _guesses(info: RunInfo) -> Iterator[tuple[str, str]]:
    """Earlier releases exported members on guesses that an export now refuses."""
    for name, member in info.members.items():
        card, ran = member.card, info.variants.get(FP32, {}).get(name)
        if not member.weights:  # Its logits were imported.
            continue
        if ran and is_quantized(ran.precision):
            yield name, "from a quantized file, so its loss is not measured"
        elif not card:
            if not _FROM_THE_HUB.fullmatch(name):
                yield name, "and did not record what input it assumed"
        elif card.missing_flags:
            yield name, f"and guessed its {', '.join(card.missing_flags)}"
        elif shrinks(info.frame.size, card.size) and not card.shrunk_with:
            yield name, "which shrinks the frame without antialiasing"
        elif "final Sigmoid" in card.weights and not any("one output" in a for a in card.assumed):
            yield name, "a multi-label model, as if it chose one class"


def _may_be_balanced(run: Run) -> bool:
    """ImageNet's validation classes are of one size, so either way of sampling is the same."""
    limit = run.info.options.get("limit")
    if run.info.stratified or not limit or len(run.images) < limit:
        return False
    return len(set(map(class_of, run.images.ids))) > 1 and not is_imagenet_validation(run.images)
