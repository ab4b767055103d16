"""One graph of a judged ensemble, and a card that says what it is."""

from ensdiv.ship.card import EnsembleCard
from ensdiv.ship.command import ship
from ensdiv.ship.update import update_card

__all__ = ["EnsembleCard", "ship", "update_card"]
