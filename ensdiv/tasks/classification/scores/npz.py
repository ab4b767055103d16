"""Read and check an imported file of logits, labels and ids."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ensdiv.data.arrays import GROUPS, NPY, NPZ, PARQUET, SLICE, is_about_images, read_arrays
from ensdiv.errors import UserError

HOW_TO_SAVE = {
    NPZ: "Write it with np.savez(path, logits=..., labels=..., ids=...).",
    NPY: "Save labels.npy and ids.npy in the same folder.",
    PARQUET: "Write the columns logits, with a list in each row, labels and ids.",
}
_NEEDED = ("logits", "labels", "ids")


@dataclass(frozen=True)
class Outputs:
    """One file's contents, in its own order of images."""

    path: Path
    logits: np.ndarray
    """float[image, class]"""
    labels: dict[str, int]
    """Each image's label, by id."""
    columns: dict[str, dict[str, str]]
    """The optional arrays, such as `groups`, each by id."""

    def require_same_as(self, first: "Outputs") -> None:
        odd = self.labels.keys() ^ first.labels.keys()
        if odd:
            raise UserError(
                f"The images differ: {self.path} has {len(self.labels):,} and {first.path} has "
                f"{len(first.labels):,}, and only one of them has {min(odd)!r}. Every file needs "
                "the same source images, under the same ids."
            )
        if self.labels != first.labels:
            id = next(id for id in self.labels if self.labels[id] != first.labels[id])
            raise UserError(
                f"The labels differ: image {id!r} is class {self.labels[id]} in {self.path}, but "
                f"{first.labels[id]} in {first.path}. Keep labels and ids in the logits' order."
            )
        odd = self.columns.keys() ^ first.columns.keys()
        if odd:
            has, lacks = (self, first) if min(odd) in self.columns else (first, self)
            raise UserError(
                f"{has.path} has an array {min(odd)!r}, and {lacks.path} has none. Save it in "
                "every file."
            )
        for name, ours in self.columns.items():
            theirs = first.columns[name]
            if ours != theirs:
                id = next(id for id in ours if ours[id] != theirs[id])
                raise UserError(
                    f"The array {name!r} differs: image {id!r} has {ours[id]!r} in {self.path}, "
                    f"but {theirs[id]!r} in {first.path}. Keep it in the logits' order."
                )
        if self.logits.shape[1] != first.logits.shape[1]:
            raise UserError(
                f"The classes differ: {self.path} has {self.logits.shape[1]:,} and {first.path} "
                f"has {first.logits.shape[1]:,}. Drop any background class, so that all agree."
            )

    def ordered(self, ids: list[str]) -> np.ndarray:
        row = {id: index for index, id in enumerate(self.labels)}
        return self.logits[[row[id] for id in ids]]


def read_outputs(path: Path) -> Outputs:
    arrays = _arrays(path)
    logits, labels, ids = (arrays.pop(key) for key in _NEEDED)
    if logits.ndim != 2 or not len(logits) or logits.shape[1] < 2:
        raise UserError(f"{path} has logits of shape {logits.shape}. Save [images, classes].")
    if not len(logits) == labels.size == ids.size:
        raise UserError(
            f"{path} has {len(logits):,} rows of logits, {labels.size:,} labels and {ids.size:,} "
            "ids. Save one row, one class index and one id for each image."
        )
    _check_logits(path, logits)
    classes = logits.shape[1]
    if labels.dtype.kind not in "iuf" or not np.isin(labels, np.arange(classes)).all():
        raise UserError(f"{path} has labels that are not class indices from 0 to {classes - 1}.")
    names = [unicodedata.normalize("NFC", _text(id)) for id in ids.ravel().tolist()]
    if len(set(names)) < len(names):
        ((twice, _),) = Counter(names).most_common(1)
        raise UserError(f"{path} has the id {twice!r} more than once. Give each image its own.")
    columns = {key: _column(path, key, array, names) for key, array in arrays.items()}
    return Outputs(path, logits, dict(zip(names, map(int, labels.ravel()), strict=True)), columns)


def _column(path: Path, key: str, array: np.ndarray, ids: list[str]) -> dict[str, str]:
    if array.size != len(ids):
        raise UserError(
            f"{path} has {len(ids):,} ids, but {array.size:,} values in {key!r}. Save one for each "
            "image."
        )
    values = (
        int(v) if isinstance(v, float) and v.is_integer() else v for v in array.ravel().tolist()
    )
    texts = ["" if v != v else unicodedata.normalize("NFC", _text(v)).strip() for v in values]
    if "" in texts and key == GROUPS:  # NaN is no value either.
        raise UserError(f"{path} has no value in {key!r} for {ids[texts.index('')]!r}. Fill it in.")
    return dict(zip(ids, texts, strict=True))


def _arrays(path: Path) -> dict[str, np.ndarray]:
    arrays = read_arrays(path, lambda name: name == "logits" or is_about_images(name))
    if absent := [key for key in _NEEDED if key not in arrays]:
        raise UserError(
            f"{path} has no array named {absent[0]!r}. {HOW_TO_SAVE[path.suffix.lower()]}"
        )
    near = [key for key in arrays if key.lower() in ("group", GROUPS)]
    if near and GROUPS not in arrays:
        raise UserError(f"{path} has an array {near[0]!r}. Name it {GROUPS!r}.")
    return {k: v for k, v in arrays.items() if k in (*_NEEDED, GROUPS) or k.startswith(SLICE)}


def _check_logits(path: Path, logits: np.ndarray) -> None:
    if logits.dtype.kind != "f":
        raise UserError(f"{path} has {logits.dtype} logits. Dequantize them to floats.")
    if not np.isfinite(logits).all():
        raise UserError(
            f"{path} has logits that are NaN or infinite. That member is broken, often by an "
            "FP16 overflow: mend it, and write the logits again."
        )
    # A second softmax would keep each member's top-k and quietly spoil all the rest.
    if logits.min() < 0 or not logits.any():
        return
    totals, top = logits.sum(1, dtype="f8"), logits.max()
    if top <= 1 and np.allclose(totals, 1, atol=0.1):
        kind, fix = "probabilities", "softmax, or np.log(p.astype('f4').clip(1e-30))"
    elif whole := next((n for n in (100, 255) if _all_sum_to(n, totals)), None):
        kind = "percentages" if whole == 100 else "probabilities times 255"
        fix = f"softmax, or np.log((p.astype('f4') / {whole}).clip(1e-30))"
    elif top <= 1:  # No logits are this close together: a softmax of them is almost flat.
        kind = "scores from 0 to 1, such as sigmoids"
        fix = "sigmoid, or scipy.special.logit(p.astype('f8').clip(1e-30, 1 - 1e-15))"
    else:
        return
    raise UserError(f"{path} holds {kind}, not logits. Save the outputs before the {fix}.")


def _all_sum_to(whole: int, totals: np.ndarray) -> bool:
    """Whether the rows add up to `whole` as rounded shares do, and not by chance as logits may."""
    return bool(
        np.allclose(totals, whole, rtol=0.1) and np.median(abs(totals - whole)) <= whole / 50
    )


def _text(id: object) -> str:
    return id.decode(errors="backslashreplace") if isinstance(id, bytes) else str(id)
