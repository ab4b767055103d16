"""A card traces each requirement, and nothing ships that does not meet them."""

from pathlib import Path

import pytest

from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.ship import ship


def test_a_requirement_holds_for_what_ships_and_is_on_its_card(here):
    def shipped(variant):
        return ship("export", "ship", ensemble="a+b", variant=variant, run="run", check_images=1)

    asked = {"id": "PER-1", "text": "It is <often> right.", "floor": {"top1": 10}}
    compare("run", limits={"requirements": [asked | {"conditions": "night"}]})
    for variant in ("int8", "fp32"):
        with pytest.raises(UserError, match="PER-1 is not covered"):
            shipped(variant)
    compare("run", limits={"requirements": [asked]})
    (traced,) = shipped("int8").judged.requirements
    assert (traced.id, traced.result, traced.checks[0]["images"]) == ("PER-1", "met", 45)
    card = Path("ship/card.md").read_text("utf-8")
    assert r"| PER-1 | It is \<often\> right. | met | Top-1 on clean images is" in card
    assert "floors.top1@night (PER-1) of 10 was taken back" in card


def test_what_looks_like_a_path_in_a_requirement_stays_as_it_was_written(here):
    id, text = "/ADAS/Perception/41", "It is right on /camera/front/image_raw, by day."
    asked = {"id": id, "text": text, "floor": {"top1": 99.9}}
    assert text in compare("run", limits={"requirements": [asked]})._repr_html_()
    how = {"ensemble": "a+b", "variant": "int8", "run": "run", "check_images": 1, "force": True}
    card = ship("export", "ship", **how)
    assert (card.judged.requirements[0].id, card.judged.requirements[0].text) == (id, text)
    assert id in card.reasons[0]
    for name in ("report.html", "summary.md", "junit.xml"):
        written = Path("run", name).read_text("utf-8").replace("`", "").replace("\\", "")
        assert id in written and text in written and str(Path.cwd()) not in written
