"""All 95 conditions against stored output of the generator that made ImageNet-C."""

from functools import partial

import pytest

from ensdiv.conditions import CORRUPTIONS, SEVERITIES
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.blur import WIDEST_DISK
from ensdiv.corruptions.severities import BY_SEVERITY, program_for
from tests.corruptions import golden


def generate(name, severity):
    return corrupt(golden.photo()[None], name, severity, [golden.KEY], jpeg=False)[0]


def test_every_corruption_has_five_recipes():
    assert [(name, len(recipes)) for name, recipes in BY_SEVERITY.items()] == [
        (name, 5) for name in CORRUPTIONS
    ]


@pytest.mark.parametrize(("name", "severity"), golden.CONDITIONS)
def test_matches_the_original(name, severity):
    assert golden.matches(generate(name, severity), name, severity)


def near_misses(value):
    if isinstance(value, int):
        return [wrong for wrong in (value - 1, value + 1) if wrong > 0]
    return [value * 0.95, value * 1.05]


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_wrong_constant_is_caught_unless_it_stays_within_one_level(name, monkeypatch):
    """A few do, such as a radius that only lengthens a Gaussian's far tail."""
    monkeypatch.setattr("ensdiv.corruptions.generate.program_for", program_for.__wrapped__)
    right = {severity: generate(name, severity) for severity in SEVERITIES}
    for severity, recipe in zip(SEVERITIES, BY_SEVERITY[name], strict=True):
        for constant, value in recipe.keywords.items():
            for wrong in near_misses(value):
                if (name, constant) == ("defocus_blur", "radius") and wrong > WIDEST_DISK:
                    continue  # The kernel has no room for it.
                monkeypatch.setitem(BY_SEVERITY, name, [partial(recipe, **{constant: wrong})] * 5)
                pixels = generate(name, severity)
                if golden.matches(pixels, name, severity):
                    change = abs(pixels.astype(int) - right[severity]).max()
                    assert change <= 1, (severity, constant, wrong)
