"""Tasks stay in their folders, and their tables of metrics agree with the docs and the CSV."""

import csv
import re
import subprocess
import sys
from math import isnan
from pathlib import Path

import pytest

from ensdiv.compare import compare
from ensdiv.tasks import TASKS, metric_named
from tests.compare.synthetic import make_images, make_logits, perturb, write_run
from tests.detection.test_results import imported, results, world

ROOT = Path(__file__).parents[2]
PAGES = {
    "classification": "metrics.md",
    "detection": "detection.md",
    "segmentation": "segmentation.md",
}

ASKS_FOR_A_TASK = re.compile(
    r"tasks\.(classification|detection|segmentation)"
    r"|\b(CLASSIFICATION|DETECTION|SEGMENTATION)\b"
    r"|(?<!self)(?<!formats)(?<!members)\.(truth|heads?|form)\b"
)
MOST_LINES = 12


def test_few_lines_outside_tasks_name_a_task_or_ask_which_they_serve():
    """`formats/` and `records/` do not count. They declare what every task stores."""
    package = ROOT / "ensdiv"
    found = [
        f"{path.relative_to(package)}: {line.strip()}"
        for path in [*package.rglob("*.py"), *package.rglob("*.j2")]
        if path.relative_to(package).parts[0] not in ("tasks", "formats", "records")
        for line in path.read_text("utf-8").splitlines()
        if ASKS_FOR_A_TASK.search(line)
    ]
    assert len(found) <= MOST_LINES, "\n".join(found)


@pytest.mark.parametrize("task", TASKS)
def test_the_docs_name_every_metric(task):
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / PAGES[task]).read_text("utf-8")))
    named |= {name.replace("topK", f"top{k}") for name in named for k in (1, 5, 10)}
    named |= {name + ending for name in named for ending in named if ending.startswith("_")}
    assert TASKS[task].metrics.table.keys() - named == set()


def test_a_name_means_the_same_in_every_task():
    for task in TASKS.values():
        for name, metric in task.metrics.table.items():
            assert metric_named(name) == metric


def test_only_the_members_of_a_task_need_torch_or_onnx():
    script = (
        "import sys, ensdiv.compare; from ensdiv.tasks import TASKS\n"
        "[(t.labels, t.scores, t.metrics, t.report) for t in TASKS.values()]\n"
        "TASKS['classification'].ship\n"
        "print(*{'torch', 'timm', 'onnx', 'onnx_ir', 'onnxruntime'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def require_declared(comparison):
    table = comparison.joined.task.metrics.table
    with (comparison.out / "metrics.csv").open(encoding="utf-8") as file:
        rows = [(row["metric"], float(row["value"])) for row in csv.DictReader(file)]
    for name, value in rows:
        low, high = table[name].range
        assert isnan(value) or low - 1e-6 <= value <= high + 1e-6, name
    return table.keys() - {name for name, _ in rows}


def test_a_classifiers_csv_has_the_metrics_of_its_table(tmp_path):
    images = make_images(100)
    fp32 = make_logits(images)
    comparison = compare(write_run(tmp_path, images, {"fp32": fp32, "int8": perturb(fp32, 0.3)}))
    assert require_declared(comparison) == {"mce", "recall"}


def test_a_detectors_csv_has_those_of_its_own_and_its_page_no_imagenet(tmp_path):
    document = world(30)
    names = [f"{v}/{m}/{c}" for v in ("fp32", "int8") for m in "ab" for c in ("clean", "fog-1")]
    run = imported(tmp_path, document, {n: results(document, i) for i, n in enumerate(names)})
    comparison = compare(run)
    assert require_declared(comparison) == {"mpc", "rpc"}
    assert "ImageNet" not in (comparison.out / "report.html").read_text("utf-8")
