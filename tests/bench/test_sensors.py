import time

import pynvml
import pytest

from ensdiv.bench import sensors


def watts_of(found):
    watts = []
    with found.metering(watts):
        time.sleep(0.3)
    return watts


@pytest.fixture(autouse=True)
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(sensors, "SYSFS", tmp_path)
    monkeypatch.setattr(sensors, "POLL_SECONDS", 0.001)

    def write(folder, **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("rails", "watts"),
    [
        (["VDD_IN", "VDD_CPU_GPU_CV", "VDD_SOC"], 5),  # The other two are parts of the first.
        (["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"], 30),
    ],
)
def test_a_jetsons_rails_are_counted_once(sysfs, rails, watts):
    for n, rail in enumerate(rails, 1):
        files = {f"in{n}_label": rail, f"in{n}_input": 5000, f"curr{n}_input": 1000 * n}
        sysfs("hwmon/hwmon3", **files)
    sysfs("thermal/cooling_device0", type="pwm-fan", cur_state=2)
    sysfs("thermal/cooling_device1", type="gpu-throttle-alert", cur_state=0)
    found = sensors.find_sensors()
    assert watts_of(found) == [watts] and not found.throttled_by and not found.lacking
    sysfs("thermal/cooling_device1", cur_state=1)
    found.look()
    assert found.throttled_by == {"heat"}


def test_nvml_gives_energy_and_the_reasons_that_slow_a_gpu(fake_gpu, monkeypatch):
    reasons = pynvml.nvmlClocksEventReasonGpuIdle | pynvml.nvmlClocksEventReasonSwPowerCap
    reasons |= pynvml.nvmlClocksEventReasonSwThermalSlowdown
    monkeypatch.setattr(sensors, "perf_counter", iter([10, 12]).__next__)
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": {b"0000:3B:00.0": iter([0, 5000, 605_000])}.get,
        "nvmlDeviceGetTotalEnergyConsumption": next,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda gpu: reasons,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    found = sensors.find_sensors()
    assert watts_of(found) == [300] and found.throttled_by == {"its power cap", "heat"}


def test_without_sensors_nothing_is_made_up(monkeypatch):
    monkeypatch.setattr(sensors, "find_spec", lambda name: None)
    found = sensors.find_sensors()
    assert watts_of(found) == [] and found.lacking == ["power", "throttling"]
