from dataclasses import replace

import pytest

from ensdiv.build import build
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.runners import Backend, CudaRunner, backend
from ensdiv.runners.backend import why_unusable
from ensdiv.sweep import sweep

SMALL = {"batch": 2, "shard_size": 5, "keep_logits": 7}


def fingerprint(images, key):
    """Logits that any wrong, stale or torn image would change."""
    salt = sum(map(ord, "".join(key)))
    return (
        images.reshape(len(images), -1)[:, 528:].reshape(-1, 150, 1000).sum(1) * salt % 97
    ).astype("f4")


@pytest.fixture
def fingerprinting(fake_gpu, monkeypatch):
    """Runners that only fingerprint, on the CPU and on the imaginary GPU alike."""
    from tests.doubles.cuda_runtime import view

    def runners(self, loaded, batch, classes):
        return {key: runner(key, batch, self.gpu) for key in loaded}

    def runner(key, batch, gpu):
        def run(images, logits):
            logits[:] = fingerprint(images, key)

        def capture(*arrays):
            views, stream = [view(a.pointer, a.shape, a.dtype) for a in arrays], cuda.stream()
            return stream.capture(lambda: fake_gpu.enqueue(stream.handle, lambda: run(*views)))

        return CudaRunner(capture, batch, 1000, cuda.stream()) if gpu else run

    monkeypatch.setattr(Backend, "_load", lambda *arguments: None)
    monkeypatch.setattr(Backend, "runners", runners)
    monkeypatch.setattr(backend, "why_unusable", lambda name, gpu: None)


@pytest.mark.parametrize("fake_gpu", range(2), indirect=True)
def test_stored_logits_join_those_of_the_batches_that_are_left(
    own_pair, photo_folder, tmp_path, fingerprinting, assert_same_records, fake_gpu
):
    manifest, mix = Manifest.open(own_pair), {"mix": {"resnet": "int8", "vit": "fp16"}}
    replace(manifest, variants=manifest.variants | mix).save(own_pair)
    how = SMALL | {"conditions": "clean", "device": "cuda", "backend": "torch"}
    for out, variants in (("run", "int8"), ("run", "mix"), ("fresh", "mix")):
        sweep(own_pair, photo_folder, tmp_path / out, variants=variants, **how)
    assert_same_records(tmp_path / "run", tmp_path / "fresh")


@pytest.mark.parametrize("fake_gpu", range(8), indirect=True)
def test_however_the_streams_race_the_records_are_the_cpus(
    pair, photo_folder, imagenet_c_folder, tmp_path, fingerprinting, assert_same_records, fake_gpu
):
    for device in ("cpu", "cuda"):
        sweep(
            pair,
            photo_folder,
            tmp_path / device,
            imagenet_c=imagenet_c_folder,
            backend="onnxruntime",
            device=device,
            **SMALL,
        )
    assert_same_records(tmp_path / "cpu", tmp_path / "cuda")


@pytest.mark.parametrize(
    ("fake_gpu", "name", "conditions"),
    [
        (0, "torch", "gaussian_noise:3,clean,contrast:4"),
        *((seed, "onnxruntime", "clean,contrast:4,gaussian_noise:3") for seed in range(5)),
        *((seed, "onnxruntime", "contrast:4") for seed in range(5)),
    ],
    indirect=["fake_gpu"],
)
def test_corrupting_on_the_device(
    pair, photo_folder, tmp_path, fingerprinting, assert_same_records,
    fake_driver, name, conditions,
):  # fmt: skip
    for device in ("cpu", "cuda"):
        sweep(
            pair,
            photo_folder,
            tmp_path / device,
            conditions=conditions,
            backend=name,
            device=device,
            **SMALL,
        )
    assert_same_records(tmp_path / "cpu", tmp_path / "cuda")


def bands(frames, severity, generators):
    frames += generators[0].integers(0, 256, (frames.shape[1], 1, 1), "u1")
    return frames


@pytest.mark.parametrize(
    ("fake_gpu", "conditions"),
    [(0, "bands:1,bands:2,bands:3"), *((seed, "bands:1,contrast:4,clean") for seed in range(4))],
    indirect=["fake_gpu"],
)
def test_the_users_function_runs_on_the_host_between_the_streams(
    pair, photo_folder, tmp_path, fingerprinting, assert_same_records, fake_driver, conditions
):
    options = {"conditions": conditions, "corruptions": {"bands": bands}, "limit": 11, **SMALL}
    options |= {"backend": "onnxruntime", "variants": "fp32"}
    for device in ("cpu", "cuda"):
        sweep(pair, photo_folder, tmp_path / device, device=device, **options)
    assert_same_records(tmp_path / "cpu", tmp_path / "cuda")


def test_the_host_never_waits_for_a_batch(
    pair, photo_folder, tmp_path, fingerprinting, fake_gpu, fake_driver
):
    def calls(batch):
        fake_gpu.calls.clear()
        sweep(
            pair,
            photo_folder,
            tmp_path / str(batch),
            conditions="brightness:1",
            backend="onnxruntime",
            batch=batch,
        )
        return fake_gpu.calls.copy()

    _, few, many = calls(24), calls(23), calls(1)  # The first uploads the kernels' tables.
    assert many["cudaGraphLaunch"] == 23 * few["cudaGraphLaunch"] == 23 * 6
    for call in ("cudaEventSynchronize", "cudaDeviceSynchronize", "cudaMalloc", "cudaMallocHost"):
        assert many[call] == few[call]
    assert many["blocking copy"] == 1  # The keys, before the first batch.


def test_tensorrt_builds_what_is_missing_and_sweeps(
    own_pair, photo_folder, imagenet_c_folder, tmp_path, fake_tensorrt, assert_same_records
):
    options = {
        "imagenet_c": imagenet_c_folder,
        "conditions": "clean,fog:1",
        "limit": 7,
        "variants": "fp32,int8",
        **SMALL,
    }
    build(own_pair, max_batch=2, variants="fp32")
    run = sweep(own_pair, photo_folder, tmp_path / "gpu", **options)
    sweep(own_pair, photo_folder, tmp_path / "cpu", device="cpu", **options)

    assert {(e.backend, e.simulated) for e in run.info.variants["int8"].values()} == {
        ("tensorrt", False)
    }
    assert_same_records(tmp_path / "cpu", tmp_path / "gpu", tolerance=1e-3)
    with pytest.raises(UserError, match="take at most 2"):
        sweep(own_pair, photo_folder, tmp_path / "gpu", **options | {"batch": 3})


@pytest.mark.parametrize(
    ("weights", "activations", "said"),
    [
        (0, 1, None),  # Four engines' own activations would not fit. Shared ones do.
        (0, 2, "Going on at batch 8."),
        (8, 0, "with the models in 2 turns."),
        (16, 1, "Going on at batch 8, with the models in 4 turns."),
    ],
)
def test_a_gpu_with_too_little_memory_gives_the_same_records(
    own_pair, photo_folder, tmp_path, fake_tensorrt, fake_gpu, assert_same_records, capsys,
    weights, activations, said,
):  # fmt: skip
    options = {"conditions": "clean", "variants": "fp32,fp16", "shard_size": 12, "limit": 14}
    build(own_pair, max_batch=16, variants="fp32,fp16")
    sweep(own_pair, photo_folder, tmp_path / "roomy", **options)
    megabytes = 1 << 20
    fake_tensorrt.weight_bytes = 1 + weights * 10 * megabytes
    fake_tensorrt.activation_bytes = 1 + activations * 10 * megabytes
    fake_gpu.capacity = 280 * megabytes
    capsys.readouterr()

    sweep(own_pair, photo_folder, tmp_path / "tight", **options)

    told = [line for line in capsys.readouterr().out.splitlines() if "out of memory" in line]
    assert told[-1].endswith(said) if said else not told
    assert_same_records(tmp_path / "roomy", tmp_path / "tight", tolerance=1e-4)


def test_a_gpu_that_fits_nothing_is_an_error(own_pair, photo_folder, tmp_path, fake_tensorrt):
    build(own_pair, max_batch=2, variants="fp32")
    fake_tensorrt.weight_bytes = 1 << 41
    with pytest.raises(UserError, match="even for one member at a time"):
        sweep(own_pair, photo_folder, tmp_path, conditions="clean", variants="fp32")


@pytest.mark.gpu
@pytest.mark.parametrize("name", backend.BACKENDS)
@pytest.mark.parametrize("generated", [False, True])
def test_a_real_gpu_gives_the_cpus_records(
    own_pair, photo_folder, imagenet_c_folder, tmp_path, assert_same_records, name, generated
):
    if problem := why_unusable(name, cuda.find_gpu()):
        pytest.skip(problem)
    options = (
        {"conditions": "clean,contrast:4,gaussian_noise:3"}
        if generated
        else {"imagenet_c": imagenet_c_folder}
    )
    options |= {"variants": "fp32", **SMALL}
    sweep(own_pair, photo_folder, tmp_path / "gpu", backend=name, device="cuda", **options)
    sweep(own_pair, photo_folder, tmp_path / "cpu", device="cpu", **options)
    assert_same_records(tmp_path / "cpu", tmp_path / "gpu", tolerance=1e-3)
