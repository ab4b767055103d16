"""Where a sweep runs: in this process, or on a cluster."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any, Protocol

from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.sweep.complete import Compute
from ensdiv.sweep.inputs import Inputs
from ensdiv.sweep.setup import Setup
from ensdiv.sweep.station import Station

MOST_DEVICES = 64


class Place(Protocol):
    @property
    def devices(self) -> int: ...

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Run a function where a device is."""

    def station(self, setup: Setup, run: Run, inputs: Inputs) -> Compute: ...


class Here:
    devices = 1

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return function(*arguments)

    def station(self, setup: Setup, run: Run, inputs: Inputs) -> Compute:
        return Station(setup, run, inputs)


def choose_place(
    devices: str | Iterable[str | int] | None, scheduler: str | None, device: str
) -> tuple[AbstractContextManager[Place], str]:
    """The place, not yet started, and `device` as its workers must take it."""
    if devices is None and scheduler is None:
        return nullcontext(Here()), device
    if devices is not None and scheduler is not None:
        raise UserError("--devices starts a cluster, and --scheduler joins one. Give one of them.")
    asked = devices.split(",") if isinstance(devices, str) else devices or ()
    names = [str(name).strip().lower() for name in asked]
    if scheduler is None:
        gpus = all(name.isdecimal() for name in names) and len(set(names)) == len(names)
        if not (0 < len(names) <= MOST_DEVICES and (gpus or set(names) == {"cpu"})):
            raise UserError(
                f"--devices is {','.join(names)!r}. Give up to {MOST_DEVICES} distinct GPU "
                "numbers, as in 0,1, or cpu,cpu for two workers without a GPU."
            )
        if device.lower() not in ("auto", kind := "cuda" if gpus else "cpu"):
            raise UserError(f"--devices {','.join(names)} contradicts --device {device}.")
        device = kind
    if not find_spec("distributed"):
        raise UserError("Several devices need Dask. Run: pip install 'dask[distributed]'")
    from ensdiv.sweep.cluster import connect

    return connect(names, scheduler), device
