import pytest

from ensdiv.conditions import ALL_CONDITIONS, parse_conditions
from ensdiv.errors import UserError


@pytest.mark.parametrize(
    "text", ["gaussian_blur:5", "Gaussian_Blur:5", "gaussian-blur-5", " gaussian blur : 5 ,"]
)
def test_spellings(text):
    assert [str(c) for c in parse_conditions(text)] == ["gaussian_blur:5"]


def test_names_and_slugs_read_back():
    assert len(ALL_CONDITIONS) == 96
    assert parse_conditions(ALL_CONDITIONS) == parse_conditions("all") == ALL_CONDITIONS
    assert parse_conditions(c.slug for c in ALL_CONDITIONS) == ALL_CONDITIONS


def test_a_corruption_stands_for_its_severities_and_repeats_count_once():
    assert [c.severity for c in parse_conditions("fog:2,fog,clean")] == [2, 1, 3, 4, 5, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("contrst:4", "'contrast'"),
        ("fog:6", "1 to 5"),
        ("fog:", "1 to 5"),
        ("clean:1", "no severity"),
        (",", "No conditions"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(UserError, match=message):
        parse_conditions(text)
