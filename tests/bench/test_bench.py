import json

import numpy as np
import pytest

from ensdiv.bench import Settings, bench, timer
from ensdiv.bench.frames import Frames
from ensdiv.build import build
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.records import Combiner, score
from ensdiv.runners import Backend, CudaRunner
from ensdiv.runners import resident as offline
from ensdiv.runners.backend import BACKENDS, why_unusable

QUICK = Settings("1ms", samples=3, batches=(2,), one_engine=False)


def test_the_command_times_everything_and_says_what_was_simulated(own_pair, photo_folder, typed):
    flags = "--device cpu --variants fp32,fp16 --duration 1ms --batches 2 --rate 500 --deadline 1us"
    said = typed(f"bench '{own_pair}' --data '{photo_folder}' {flags}")

    timings = json.loads((own_pair / "bench.json").read_text())["timings"]
    subjects = [(t["subject"], t["schedule"]) for t in timings if t["variant"] == "fp16"]
    assert subjects == [
        *[(name, "in turn") for name in ("resnet", "vit", "resnet+vit")],
        ("resnet+vit", "concurrent"),
        ("resnet+vit", "one engine"),
    ]
    for timing in timings:
        assert timing["simulated"] == (timing["variant"] == "fp16")
        assert timing["end_to_end"]["p50_ms"] > 0 and timing["end_to_end"]["p90_ms"] is None
        assert timing["paced"]["missed"] == timing["paced"]["latency"]["samples"] == 20
        assert timing["device"] is timing["device_megabytes"] is None
    assert "fp16*" in said and "TFLOP/s" in said and "on 23 photos" in said


def test_timings_are_reused_only_for_the_same_settings(own_pair):
    def timed(settings):
        return bench(own_pair, variants="fp32", settings=settings, device="cpu", reuse=True)

    assert timed(QUICK) == timed(QUICK)
    assert timed(Settings("1ms", samples=2, batches=())).timings[0].throughput == ()


def test_known_delays_come_out(own_pair, monkeypatch):
    now, drift = [0.0], iter(np.linspace(1, 3, 500))
    ms = {"resnet": {"fp32": 8, "fp16": 4, "int8": 2}, "vit": {"fp32": 20, "fp16": 10, "int8": 11}}

    def load(self, folder, manifest, member, precision):
        def run(images, logits):
            pace = next(drift) if (member, precision) == ("vit", "fp32") else 1
            now[0] += pace * ms[member][precision] * len(images) / 1e3
            logits[:] = 0

        return run

    monkeypatch.setattr(Backend, "_load", load)
    for module in (timer, offline):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    result = bench(own_pair, device="cpu", settings=Settings("1s", batches=(4,), one_engine=False))

    by_case = {(t.subject, t.variant): t for t in result.timings if t.schedule == "in turn"}
    pair = by_case["resnet+vit", "int8"]
    macs = sum(
        sum(m.graphs["fp32"].macs.values()) for m in Manifest.open(own_pair).members.values()
    )
    assert (pair.end_to_end.p50_ms, pair.speed_over_fp16) == pytest.approx((13, 14 / 13))
    assert pair.throughput[0].images_per_second == pytest.approx(1000 / 13)
    assert pair.throughput[0].teraflop_per_second == pytest.approx(2 * macs / 13e-3 / 1e12)
    unstable, slow = result.warnings
    assert "3 of the 12 cases were unstable: the repeats of vit in fp32" in unstable
    assert "vit in int8 is no faster than in fp16, as simulated: 0.91× at batch 1, 0.91× at" in slow


@pytest.mark.parametrize("fake_gpu", range(3), indirect=True)
@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("concurrent", [False, True])
@pytest.mark.parametrize(
    "combiner",
    [Combiner(), Combiner({"a": 3, "c": 0.5}, {"b": 4}), Combiner({"b": 2}, {"c": 2}, "b", 0.4)],
    ids=["mean", "weighted", "cascade"],
)
def test_the_timed_answer_is_the_sweeps(fake_gpu, gpu, concurrent, combiner):
    from tests.doubles.cuda_runtime import view

    logits = np.random.default_rng(0).normal(0, 3, (3, 40, 10)).astype("f4")
    images = cuda.pinned((40, 224, 224, 3), np.uint8)
    images[:] = np.arange(40)[:, None, None, None]
    calls = [0] * 3

    def runner(member):
        stream = cuda.stream(str(member))

        def run(image, out):
            calls[member] += 1
            out[:] = logits[member, image[0, 0, 0, 0]]

        def capture(*arrays):
            views = [view(a.pointer, a.shape, a.dtype) for a in arrays]
            return stream.capture(lambda: fake_gpu.enqueue(stream.handle, lambda: run(*views)))

        return CudaRunner(capture, 1, 10, stream) if gpu else run

    frames = Frames(
        {name: runner(row) for row, name in enumerate("abc")}, combiner, concurrent, images, 10
    )
    calls[:] = 0, 0, 0
    events = fake_gpu.calls["cudaEventCreateWithFlags"]

    expected = score(logits, np.zeros(40, int), [[0, 1, 2]], [combiner], "abc").top[-1]
    assert [frames() for _ in images] == expected.tolist()
    assert len(frames.device_seconds) == 40 * gpu
    assert fake_gpu.calls["cudaEventCreateWithFlags"] == events, "made while the clock ran"
    went_on = (~combiner.answers_alone(logits[1])).sum() if combiner.first else 40
    assert calls == [went_on, 40, went_on] and went_on > 0
    assert sum(frames.escalated) == (went_on if combiner.first else 0) < 40


def test_throughput_waits_for_the_work_and_makes_no_event_meanwhile(fake_gpu):
    resident, ran = offline.Resident(np.zeros((1, 224, 224, 3), "u1"), 2, 10, True), []
    events = fake_gpu.calls["cudaEventCreateWithFlags"]
    resident.seconds([lambda *_: fake_gpu.enqueue(cuda.stream().handle, lambda: ran.append(1))], 3)
    assert len(ran) == 3 and fake_gpu.calls["cudaEventCreateWithFlags"] == events


def test_tensorrt_gives_device_time_and_memory(own_pair, fake_tensorrt):
    build(own_pair, max_batch=2, variants="int8")
    fake_tensorrt.weight_bytes, fake_tensorrt.activation_bytes = 30_000_000, 5_000_000
    result = bench(own_pair, variants="int8", settings=QUICK)

    assert [round(t.device_megabytes) for t in result.timings] == [35, 35, 70, 70]
    assert not any(t.simulated for t in result.timings)
    assert all(0 <= t.device.mean_ms < t.end_to_end.mean_ms for t in result.timings)
    with pytest.raises(UserError, match="take at most 2"):
        bench(own_pair, variants="int8", settings=Settings(batches=(8,)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"duration": "3"}, "with its unit"),
        ({"duration": "100min"}, "from 0 to 3,600"),
        ({"deadline": "33ms"}, "--rate 30"),
        ({"rate": float("nan")}, "--rate is nan"),
        ({"samples": 10**9}, "1,000,000"),
        ({"batches": (1, 0)}, "--batches is 0"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(UserError, match=message):
        Settings(**settings)


@pytest.mark.gpu
@pytest.mark.parametrize("name", BACKENDS)
def test_a_real_gpu_is_timed(own_pair, name):
    if problem := why_unusable(name, cuda.find_gpu()):
        pytest.skip(problem)
    settings = Settings("0.1s", samples=100, batches=(4,))
    for timing in bench(own_pair, variants="fp16", backend=name, settings=settings).timings:
        assert 0 < timing.device.p50_ms < timing.end_to_end.p50_ms and not timing.simulated
