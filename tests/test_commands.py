"""Commands as a user types them, with small members and folders in place of the real ones."""

import json
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ensdiv.conditions import Condition
from ensdiv.records import Run
from tests.format1.make import write_member, write_photos

GUIDE = [Path(__file__).parents[1] / page for page in ("README.md", "docs/imagenet.md")]
CLEAN = Condition("clean", 0)
SWEEP = "sweep engines --data photos --conditions clean --device cpu"
LOOSE_STUDY = """
members = ["a.onnx", "b.onnx", "c.onnx"]
ensembles = [["a", "c"]]

[limits]
clean_loss_percent = 20
joint_error_points = 20
kappa_shift = 1
diversity_percent = 1000
"""


@pytest.fixture
def small_studies(tmp_path, monkeypatch):
    """Read the ready studies as they are, but with a tiny model in each member's place."""
    toml = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")
    loads = toml.loads

    def with_small_members(text, **options):
        table = loads(text, **options)
        for seed, member in enumerate(table.get("members", ())):
            file = tmp_path / "small" / f"{Path(member['model']).name}.onnx"
            member["model"] = str(write_member(file, seed, classes=1000))
        return table

    monkeypatch.setattr(toml, "loads", with_small_members)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    from ensdiv.export import export
    from ensdiv.options.recipe import Recipe

    folder = tmp_path_factory.mktemp("exported")
    members = [str(write_member(folder / f"{name}.onnx", seed)) for seed, name in enumerate("abc")]
    calib = write_photos(folder / "calibration", 4, seed=2)
    options = {"precision": "int8", "calib": calib, "recipe": Recipe("plain"), "engines": False}
    export(members, folder / "engines", **options)
    write_photos(folder / "photos", 6, seed=0)
    return folder


@pytest.fixture
def at_hand(exported, tmp_path):
    """The members a, b and c, their export `engines`, `photos` and `calibration`. Read only."""
    for path in exported.iterdir():
        (tmp_path / path.name).symlink_to(path)


def read(file):
    return json.loads(Path(file).read_text())


def guide_commands():
    text = "".join(page.read_text("utf-8") for page in GUIDE)
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("ensdiv ")]


def test_the_commands_of_the_readme_and_the_imagenet_guide(
    typed, small_studies, photo_folder, calibration_folder
):
    small = {
        "resnet50.a1_in1k": write_member(Path("cnn.onnx"), 0, classes=1000),
        "google/vit-base-patch16-224": write_member(Path("vit.onnx"), 1, classes=1000),
        "VAL_DIR": photo_folder,
        "CALIB_DIR": calibration_folder,
        "12ms": "100s",  # which any machine keeps
    }
    added = {
        "bench": "--duration 1ms --samples 2",
        "run": "--limit 4 --conditions clean,snow:5",
        "ship": "--force",  # as the guide says of a run that has not passed
    }
    inconclusive = {"compare": 3, "run": 3}  # on so few photos
    said = {}

    for command, *words in guide_commands():
        line = shlex.join([command, *(str(small.get(word, word)) for word in words)])
        said[command] = typed(f"{line} {added.get(command, '')}", inconclusive.get(command, 0))

    assert "onnxruntime" in said["doctor"]
    assert list(read("engines/mine/manifest.json")["variants"]) == ["fp32", "fp16", "int8"]
    run = Run.open("runs/a")
    fog = {f"fog:{severity}" for severity in range(1, 6)}
    assert set(map(str, run.info.conditions)) == {"clean", "contrast:4", *fog}
    assert run.records("int8", Condition("contrast", 4)).scores.rank.shape == (3, 23)
    verdict = read("runs/a/verdict.json")
    assert {(e["ensemble"], e["variant"]) for e in verdict["ensembles"]} == {
        ("cnn+vit", "fp16"),
        ("cnn+vit", "int8"),
    }
    assert "cnn" in Path("runs/a/report.html").read_text("utf-8")
    timed = {(t["variant"], t["subject"]) for t in read("engines/mine/bench.json")["timings"]}
    assert timed == {(v, s) for v in run.info.variants for s in run.info.subjects}
    assert read("runs/a/selection.json")["budget_ms"] == 100_000
    assert len(read("runs/paper/verdict.json")["ensembles"]) == 15


@pytest.mark.skipif(
    not (find_spec("foolbox") and find_spec("skimage")), reason="the demo extra is not installed"
)
def test_the_demo_exits_with_0_whatever_the_verdict_and_then_has_nothing_to_do(
    typed, small_studies
):
    first, again = typed("demo"), typed("demo")

    verdict = read("runs/demo/verdict.json")
    assert verdict["verdict"] != "pass" and verdict["images"] == 20
    assert {e["variant"] for e in verdict["ensembles"]} == {"int8-plain", "int8"}
    assert len(read("engines/demo/manifest.json")["calibration"]) == 4
    assert 'id="speed"' in Path("runs/demo/report.html").read_text("utf-8")
    assert "cannot pass as it is. 20 images cannot prove" in first.partition("Swept")[0]
    assert "Swept 60 images" in first and "Swept" not in again


def test_study_gives_a_sweep_and_a_bench_its_ensembles_combiners_and_limits(typed, at_hand):
    Path("study.toml").write_text(
        'members = ["a.onnx", "b.onnx", "c.onnx"]\nensembles = [["a", "c"]]\n'
        'combiners."a+c".weights = {c = 3}\nlimits.worst_drop_points = 7'
    )

    typed(f"{SWEEP} --study study.toml --out run")
    typed("compare run", status=3)
    typed("bench engines --study study.toml --duration 1ms --samples 2 --device cpu --out t.json")

    run = Run.open("run")
    assert run.info.subjects == ("a", "b", "c", "a+c")
    a, _, c, ensemble = np.exp(run.records("fp32", CLEAN).scores.log_p)
    np.testing.assert_allclose(ensemble, (a + 3 * c) / 4, rtol=1e-5)
    assert read("run/verdict.json")["limits"]["worst_drop_points"] == 7
    assert {t["subject"] for t in read("t.json")["timings"] if "+" in t["subject"]} == {"a+c"}
    assert "--ensemble" in typed(f"{SWEEP} --study study.toml --ensemble a+b --out x", status=2)


def int8_share(folder):
    return read(f"{folder}/manifest.json")["members"]["a"]["graphs"]["int8"]["mac_shares"]["int8"]


def test_plan_is_applied_with_its_edits_and_needs_no_photos(typed, at_hand):
    plan = read("engines/a.int8.plan.json")
    plan["layers"]["third"]["precision"] = "fp16"
    Path("edited.json").write_text(json.dumps(plan))

    typed("export a.onnx --precision int8 --plan edited.json --out planned")

    assert int8_share("planned") == pytest.approx(int8_share("engines") / 2)
    assert "--plan" in typed("export b.onnx --precision int8 --plan edited.json --out x", status=2)


def test_max_kl_leaves_layers_in_fp16_until_the_budget_is_kept(typed, at_hand):
    export = "export a.onnx --precision int8 --calib calibration --search-conditions clean"
    typed(f"{export} --out default")
    budget = 0.99 * read("default/a.int8.plan.json")["kl"]["clean"]

    typed(f"{export} --max-kl {budget} --out tight")

    assert read("tight/a.int8.plan.json")["kl"]["clean"] <= budget
    assert 0 < int8_share("tight") < int8_share("default")
    assert "Raise --max-kl" in typed(f"{export} --max-kl 1e-15 --out impossible", status=2)


def test_crop_pct_decides_how_much_of_a_photo_the_members_see(typed, at_hand):
    """Half of a photo of 448 pixels is all of the same photo without its border."""
    for photo in Path("photos").glob("*/*.png"):
        middle = Image.open(photo).crop((16, 16, 240, 240))
        bordered = Image.new("RGB", (448, 448), "magenta")
        bordered.paste(middle, (112, 112))
        file = Path("bordered", *photo.parts[1:])
        file.parent.mkdir(parents=True, exist_ok=True)
        bordered.save(file)
    sweep = SWEEP.replace("photos", "bordered")

    typed(f"{SWEEP} --out plain")
    typed(f"{sweep} --out default")
    typed(f"{sweep} --crop-pct 0.5 --out half")

    plain, default, half = (
        Run.open(name).logits("fp32", CLEAN).values for name in ("plain", "default", "half")
    )
    np.testing.assert_allclose(half, plain, atol=1e-5)
    assert np.abs(default - plain).max() > 0.5
    assert "--crop-pct" in typed(f"{sweep} --crop-pct 87.5 --out x", status=2)


def test_until_decided_stops_at_the_first_round_that_settles_the_verdict(typed, at_hand):
    write_photos(Path("many"), 540, seed=3)
    Path("study.toml").write_text(LOOSE_STUDY)

    flags = "--independent --until-decided --study study.toml"
    typed(f"{SWEEP.replace('photos', 'many')} {flags} --out run")
    typed("compare run")

    run = Run.open("run")
    assert len(run.images) == 540
    assert [len(run.records(variant, CLEAN).image) for variant in ("fp32", "int8")] == [512, 512]
    assert read("run/verdict.json")["looks"] == 2


def test_dry_run_counts_what_is_left_and_stores_nothing(typed, at_hand):
    def stored():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    assert "6 images are left" in typed(f"{SWEEP} --dry-run --out run")
    assert not Path("run").exists()

    typed(f"{SWEEP} --limit 4 --out run")
    before = stored()

    assert "2 images are left" in typed(f"{SWEEP} --dry-run --out run")
    assert "nothing is left" in typed(f"{SWEEP} --limit 4 --dry-run --out run")
    assert stored() == before
