"""What the corruptions ask of a GPU, counted from their programs and their compiled code.

python -m bench.corruptions.cost [--release DIR]
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import typer

from bench.record import RESULTS, record
from ensdiv.conditions import ALL_CONDITIONS
from ensdiv.corruptions.severities import program_for
from ensdiv.native.gpu import compile_for

ROOT = Path(__file__).parents[2]

TARGETS = ("SM87", "SM90", "SM110")
"""Orin, H100 and Thor."""


def launches_and_traffic() -> dict[str, Any]:
    """At 224x224, with the JPEG step. Each launch is taken to move each of its buffers once."""
    rows = {}
    for condition in ALL_CONDITIONS[1:]:
        launches = program_for(condition.corruption, condition.severity, 224, 224).launches
        moved = sum(buffer.nbytes for launch in launches for buffer in launch.buffers)
        rows[str(condition)] = {"launches": len(launches), "megabytes": moved / 1e6}
    means = {key: mean(row[key] for row in rows.values()) for key in ("launches", "megabytes")}
    return {**means, "by_condition": rows}


def compiled_code(capability: str) -> dict[str, Any]:
    """An instruction is inexact if it approximates, flushes to zero, or may still be fused."""
    code = compile_for(capability)
    registers = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", code.log, re.DOTALL)
    inexact = r"\.approx\.|\.ftz\.|\bdiv\.full|\b(?:add|sub|mul|mad)\.f32"
    return {
        "float64_instructions": len(re.findall(r"\.f64\b", code.ptx)),
        "inexact_instructions": len(re.findall(inexact, code.ptx)),
        "spilled_bytes": sum(map(int, re.findall(r"(\d+) bytes spill", code.log))),
        "stack_bytes": sum(map(int, re.findall(r"(\d+) bytes stack frame", code.log))),
        "registers": {name: int(count) for name, count in registers},
    }


def loads(checkout: Path) -> dict[str, Any]:
    """An image's global loads on an H100, with the ensdiv of this checkout."""
    with TemporaryDirectory() as folder:
        Path(folder, "ensdiv").symlink_to(checkout.resolve() / "ensdiv")
        command = [sys.executable, "-m", "bench.corruptions.loads"]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        counts = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
    usual, most = mean(counts.values()), max(counts.values())
    return {"mean": usual, "most_over_mean": most / usual, "by_condition": counts}


def main(release: Path | None = None) -> None:
    compiled = {capability: compiled_code(capability) for capability in TARGETS}
    counted = {"loads": loads(ROOT), "loads_of_release": release and loads(release)}
    record(RESULTS / "corruptions_cost.json", launches_and_traffic() | counted | compiled)


if __name__ == "__main__":
    typer.run(main)
