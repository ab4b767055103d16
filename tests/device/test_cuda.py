import sys
import threading

import numpy as np
import pytest

from ensdiv.device import cuda
from ensdiv.device.unlocked import call_unlocked
from ensdiv.errors import UserError


@pytest.mark.skipif(not cuda.why_no_gpu(), reason="the real calls would act on made-up addresses")
def test_cuda_python_accepts_the_arguments_of_every_call(fake_gpu, monkeypatch):
    """Without a driver each real call fails, but only once it has converted its arguments."""
    from cuda.bindings import runtime

    call, checked = cuda.call, set()

    def also_the_real_one(name, *arguments):
        plain = [
            a if isinstance(a, (int, runtime.cudaMemcpyKind, runtime.cudaStreamCaptureMode)) else 0
            for a in arguments
        ]
        assert getattr(runtime, name)(*plain)[0] != runtime.cudaError_t.cudaSuccess
        checked.add(name)
        return call(name, *arguments)

    monkeypatch.setattr(cuda, "call", also_the_real_one)
    stream, host, device = cuda.stream(), cuda.pinned((4,), "f4"), cuda.uploaded(np.ones(4, "f4"))
    stream.capture(lambda: stream.zero(device[1:3]))()
    stream.follow(cuda.stream("upload"))
    stream.copy(host, device)
    stream.synchronize()

    assert host.tolist() == [1, 0, 0, 1]
    assert cuda.find_gpu() and {"cudaHostAlloc", "cudaStreamWaitEvent"} < checked
    refusal = runtime.cudaGetDeviceCount()[0].value
    assert call_unlocked("cudaEventSynchronize", 0) == refusal
    assert call_unlocked("cudaGraphLaunch", 0, 0) == refusal


@pytest.fixture
def lets_others_run(fake_gpu):
    """Work for the GPU, which notes whether another thread ran while the host waited for it."""

    def work():
        started, ran = threading.Event(), threading.Event()
        threading.Thread(target=lambda: started.wait() and ran.set()).start()
        started.set()
        work.seen.append(any(fake_gpu.spend(0.01) or ran.is_set() for _ in range(300)))

    work.seen, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(60)  # A thread now runs only where the lock is given up.
    yield work
    sys.setswitchinterval(interval)


WAITS = {
    "a stream": lambda stream: stream.synchronize(),
    "an event": lambda stream: cuda.Event(stream).synchronize(),
    "a timed event": lambda stream: cuda.Event(stream, timed=True).synchronize(),
    "a pageable copy": lambda stream: stream.copy(np.empty(1, "u1"), cuda.empty((1,), "u1")),
    "freeing": lambda stream: cuda.pinned((1,), "u1"),
}


@pytest.mark.parametrize("wait", WAITS)
def test_other_threads_run_during_a_wait(fake_gpu, lets_others_run, wait):
    fake_gpu.enqueue(cuda.stream().handle, lets_others_run)
    WAITS[wait](cuda.stream())
    assert lets_others_run.seen == [True]


def test_a_wait_that_fails_is_an_error(fake_gpu):
    fake_gpu.call_unlocked = lambda *arguments: 700
    with pytest.raises(cuda.CudaError, match="cudaErrorIllegalAddress"):
        cuda.stream().synchronize()


@pytest.mark.gpu
def test_a_captured_copy_replays_on_new_data():
    stream, host, device = cuda.stream(), cuda.pinned((2, 4), "f4"), cuda.empty((4,), "f4")
    replay = stream.capture(lambda: (stream.copy(device, host[0]), stream.copy(host[1], device)))
    host[0] = [1, 2, 3, 4]
    replay()
    stream.synchronize()
    assert host[1].tolist() == [1, 2, 3, 4]


@pytest.mark.gpu
def test_running_out_of_memory_names_the_fix():
    with pytest.raises(UserError, match="Lower --batch"):
        cuda.empty((1 << 45,), "u1")
