"""`ensdiv import` a variant or a member at a time, from NumPy's files or from Parquet."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.importing import import_logits
from ensdiv.records import Corruptions, Run

RANDOM = np.random.default_rng(0)
LOGITS = {(v, m): RANDOM.normal(size=(12, 3)).astype("f4") for v in ("fp32", "int8") for m in "ab"}
ABOUT = {"ids": [f"x/{i}" for i in range(12)], "labels": np.arange(12) % 3}
ABOUT |= {"groups": np.arange(12) // 2, "slice_Weather": ["sun", "rain"] * 6}


def save(path, logits):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, logits=logits, **ABOUT)
    elif path.suffix == ".npy":
        for name, array in ({path.stem: logits} | ABOUT).items():
            np.save(path.with_stem(name), array)
    else:
        headings = "ID", "label", "group", "slice_Weather"
        columns = dict(zip(headings, ABOUT.values(), strict=True)) | {"logits": list(logits)}
        pq.write_table(pa.table(columns), path, row_group_size=5)


def test_pieces_in_any_format_make_the_run_of_a_whole_import(typed, assert_same_records):
    for (variant, member), logits in LOGITS.items():
        save(f"all/{variant}/{member}/clean.npz", logits)
    whole = import_logits("all", "whole").run
    save("one/a/clean.npy", LOGITS["fp32", "a"])
    save("one/b/clean.parquet", LOGITS["fp32", "b"])
    save("two/clean.parquet", LOGITS["int8", "b"])
    save("three/clean.npy", LOGITS["int8", "a"])
    typed("import one --variant fp32 --out run")
    typed(f"import two --variant int8 --member b --sha256 {'B' * 64} --out run")
    typed("import three/clean.npy --variant int8 --member a --out run")
    assert_same_records("run", "whole")
    run = Run.open("run")
    assert run.images.table() == whole.images.table() and run.images.slices
    assert [ran.made_by for ran in run.info.variants["int8"].values()] == [(), ("b" * 64,)]


def test_an_addition_that_would_lose_or_mix_anything_is_refused(typed):
    save("a/clean.npz", LOGITS["fp32", "a"])
    save("fog/fog-1.npz", LOGITS["int8", "a"])
    typed(f"import a --variant int8 --member a --sha256 {'1' * 64} --out run")
    before = Run.open("run").records("int8", CLEAN).scores.log_p
    for line, why in [
        (f"fog --variant int8 --member a --sha256 {'2' * 64}", "not all have the same --sha256"),
        ("fog --variant int8 --member a --sha256 abc", "neither a SHA-256"),
        ("fog --member a", "needs the --variant"),
        ("fog --variant ../int8 --member a", "no name for a folder"),
    ]:
        assert why in typed(f"import {line} --out run", status=2)
    save("a/clean.npz", LOGITS["fp32", "b"])
    assert "has changed since" in typed("import a --variant int8 --member b --out run", status=2)
    assert np.array_equal(Run.open("run").records("int8", CLEAN).scores.log_p, before)


def test_pieces_that_saw_other_images_are_not_mixed(typed):
    save("a/fog-1.npz", LOGITS["fp32", "a"])
    run = import_logits("a", "seed0", variant="fp32", member="a").run
    for seed in (0, 1):
        info = replace(run.info, corruptions=Corruptions("generated", seed, 1))
        Run(Path(f"seed{seed}"), info, run.images).save()
    typed("import a --variant fp32 --member a --like seed0 --out run")
    for like in ("--like seed1", ""):
        line = f"import a --variant int8 --member a {like} --out run"
        assert "Give every piece the same" in typed(line, status=2)
    typed("import a --variant int8 --member a --like seed0 --out run")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"logits": [[1.0, -2.0]] * 11 + [[1.0]]}, "differ in length"),
        ({"labels": [None] + [0] * 11}, "without a value in 'labels'"),
        ({"id": list(range(12))}, "two columns for ids"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, change, why):
    table = pa.table(ABOUT | {"logits": list(LOGITS["fp32", "a"])} | change)
    pq.write_table(table, tmp_path / "clean.parquet")
    with pytest.raises(UserError, match=why):
        import_logits(tmp_path / "clean.parquet", tmp_path / "run", variant="fp32", member="a")
