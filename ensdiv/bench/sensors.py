"""Power and throttling, from a Jetson's own sensors or else from NVML."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from threading import Event
from time import perf_counter

from ensdiv.device import cuda

SYSFS = Path("/sys/class")
POLL_SECONDS = 0.05

_RAILS = (
    {"VDD_IN"},  # Orin NX and Nano
    {"VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"},  # AGX Orin
    {"VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"},  # Thor
)
"""Each board's power rails that add up to the whole module. Other rails are parts of these."""

_SLOWDOWNS = {0x4: "its power cap", 0x8: "a hardware slowdown", 0x20: "heat"}
"""NVML's bits for why clocks are held down."""


class Sensors:
    """Reads power and throttling. A sensor that the machine lacks is given as None."""

    def __init__(
        self,
        watts: Callable[[], float] | None = None,
        joules: Callable[[], float] | None = None,
        slowdowns: Callable[[], set[str]] | None = None,
    ) -> None:
        self._watts, self._joules, self._slowdowns = watts, joules, slowdowns
        self.lacking = []
        if not (watts or joules):
            self.lacking.append("power")
        if not slowdowns:
            self.lacking.append("throttling")
        self.throttled_by: set[str] = set()

    def look(self) -> None:
        if self._slowdowns:
            self.throttled_by |= self._slowdowns()

    @contextmanager
    def metering(self, watts: list[float]) -> Iterator[None]:
        """Add the block's mean power to `watts`, if it can be read."""
        done, readings = Event(), []

        def poll() -> None:
            while not done.wait(POLL_SECONDS):
                self.look()
                if self._watts:
                    readings.append(self._watts())

        before, start = self._joules() if self._joules else 0, perf_counter()
        with ThreadPoolExecutor(1) as thread:
            polling = thread.submit(poll)
            try:
                yield
            finally:
                done.set()
            polling.result()
        seconds = perf_counter() - start
        if self._joules and seconds >= 10 * POLL_SECONDS:  # The counter moves in steps of 0.1 s.
            watts.append((self._joules() - before) / seconds)
        elif len(readings) >= 10:
            watts.append(fmean(readings))


def find_sensors() -> Sensors:
    return _jetson() or _nvml() or Sensors()


def _jetson() -> Sensors | None:
    labels = {path.read_text().strip(): path for path in SYSFS.glob("hwmon/*/in[1-3]_label")}
    rails = next((rails for rails in _RAILS if rails <= labels.keys()), None)
    if not rails:
        return None

    def reading(label: Path, quantity: str) -> float:
        return int(label.with_name(f"{quantity}{label.name[2]}_input").read_text()) / 1e3

    def watts() -> float:
        return sum(reading(labels[rail], "in") * reading(labels[rail], "curr") for rail in rails)

    kinds = SYSFS.glob("thermal/cooling_device*/type")
    states = [kind.with_name("cur_state") for kind in kinds if "gpu" in kind.read_text()]

    def slowdowns() -> set[str]:
        return {"heat" for state in states if int(state.read_text())}

    return Sensors(watts, None, slowdowns if states else None)


def _nvml() -> Sensors | None:
    if not find_spec("pynvml"):
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
        # NVML numbers the GPUs in its own way, and ignores CUDA_VISIBLE_DEVICES.
        bus = cuda.call("cudaDeviceGetPCIBusId", 32, 0).partition(b"\0")[0].strip()
        gpu = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
    except pynvml.NVMLError:
        return None

    def joules() -> float:  # Its reading in watts is a mean over the last second, and would lag.
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3

    def slowdowns() -> set[str]:
        bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
        return {cause for bit, cause in _SLOWDOWNS.items() if bits & bit}

    def works(sensor: Callable[[], object]) -> bool:
        with suppress(pynvml.NVMLError):
            sensor()
            return True
        return False

    return Sensors(None, joules if works(joules) else None, slowdowns if works(slowdowns) else None)
