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
