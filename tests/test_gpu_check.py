import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "bench" / "gpu_check.py"


def test_the_gpu_check_runs_every_stage_at_toy_size(tmp_path):
    command = [
        sys.executable,
        SCRIPT,
        "--device",
        "cpu",
        "--no-tests",
        "--out",
        tmp_path / "out.json",
    ]
    subprocess.run(command, check=True, cwd=tmp_path)

    results = json.loads((tmp_path / "out.json").read_text())
    assert "needs a GPU" in results["tensorrt"]["not measured"]
    for stage in ("onnxruntime: toy", "torch: toy"):
        assert results[stage]["from files / resident"]["ratio"] > 0
        assert results[stage]["share_of_peak"] > 0
    assert len(results["torch: latency"]["timings"]) == 4
    assert results["harness"]["idle runner / DataLoader"]["ratio"] > 0
    assert results["feed / bare decoding"]["ratio"] > 0
    assert len(results["corruptions"]["by_condition"]) == 95
