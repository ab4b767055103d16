"""A run on disk: one Parquet file for each unit of work, a (variant, condition, shard).

Each file carries a fingerprint of everything that decided its contents. A file whose fingerprint
is not the one that `run.json` implies is stale, and counts as absent.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ensdiv.conditions import Condition
from ensdiv.errors import UserError
from ensdiv.formats.report_files import discard
from ensdiv.records import checksum, fingerprint, portable, unit_files
from ensdiv.records.images import Images
from ensdiv.records.info import FP32, RunInfo
from ensdiv.records.kinds import KINDS
from ensdiv.storage import read_json, write_json
from ensdiv.storage.ownership import claim, not_ours, remove


@dataclass(frozen=True)
class Records:
    """One variant in one condition."""

    image: np.ndarray
    """int32[N]: rows of `Run.images`, ascending. An unfinished run lacks some."""
    checksum: np.ndarray
    """uint32[N]: CRC-32 of the file that each image was read or derived from; 0 if unknown."""
    scores: Any
    """One of `KINDS`, in the order of `Run.info_of(variant).subjects`."""


@dataclass(frozen=True)
class Logits:
    image: np.ndarray
    """int32[K]: rows of `Run.images`, ascending."""
    values: np.ndarray
    """float32[member, K, class]."""


@dataclass(frozen=True)
class Run:
    folder: Path
    info: RunInfo
    images: Images

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        folder = Path(folder)
        if not (folder / "run.json").is_file():
            raise UserError(
                f"{folder} is not a run: it has no run.json. Give the --out folder of a sweep."
            )
        info = portable.as_opened(read_json(folder / "run.json", RunInfo), folder)
        try:
            with checksum.verified(folder / "images.parquet") as file:
                images = Images.from_table(file.read())
            listed = images.digest()
        except checksum.DAMAGE as error:
            raise _damaged(folder / "images.parquet") from error
        if listed != info.image_list:
            raise _damaged(folder / "images.parquet")
        return cls(folder, info, images)

    @classmethod
    def claim(cls, folder: Path) -> None:
        """Stop if a file of the user's is where `save` writes."""
        claim([folder / "run.json"])
        if checksum.is_foreign(folder / "images.parquet"):
            try:
                cls.open(folder)  # The first release wrote no checksum: a valid run will do.
            except UserError:
                raise not_ours(folder / "images.parquet") from None

    def save(self) -> None:
        """Write the description. Units that are on disk and still fit it become part of it."""
        self.claim(self.folder)
        if not self._is_saved():
            self.discard_conclusions()
        checksum.write(self.folder / "images.parquet", self.images.table())
        write_json(self.folder / "run.json", self.stored_info)

    def discard_conclusions(self) -> None:
        """Once the description or a unit changes, they are about something else."""
        discard(self.folder)
        remove(self.folder / "selection.json")

    @property
    def stored_info(self) -> RunInfo:
        """As `run.json` holds it."""
        return portable.as_stored(self.info, self.folder)

    @cached_property
    def shards(self) -> list[slice]:
        size, total = self.info.shard_size, len(self.images)
        edges = sorted({0, total, *(row for row in self.info.breaks if row < total)})
        return [
            slice(start, min(start + size, stop))
            for first, stop in pairwise(edges)
            for start in range(first, stop, size)
        ]

    @property
    def kind(self) -> Any:
        """What its records hold."""
        return KINDS[self.info.task]

    @property
    def audit(self) -> "Run | None":
        """The FP32 units beside a TF32 reference. This run's `run.json` describes them too."""
        audited = self.info.audited
        if not audited:
            return None
        info = replace(self.info, variants={FP32: audited.executions}, audited=None)
        return Run(self.folder / "audit", info, self.images.arranged(range(audited.images)))

    def kept(self, shard: int) -> int:
        """How many of a shard's images, from its first, keep their logits."""
        span = self.shards[shard]
        return max(0, min(span.stop, self.info.keep_logits) - span.start)

    def info_of(self, variant: str) -> RunInfo:
        """`info` without the members that a variant lacks, as an imported one may.

        Its `combiners` are the variant's.
        """
        ran = self.info.variants[variant]
        return replace(
            self.info,
            members={name: member for name, member in self.info.members.items() if name in ran},
            ensembles=tuple(e for e in self.info.ensembles if all(name in ran for name in e)),
            combiners=self.info.combiners_of(variant),
        )

    def finished(self, variant: str, condition: Condition) -> np.ndarray:
        """The rows of `images` that have records, found without reading any."""
        done = np.zeros(len(self.images), bool)
        for shard, _ in self._read("records", variant, condition, None):
            done[self.shards[shard]] = True
        return np.flatnonzero(done)

    def records(
        self, variant: str, condition: Condition, around: np.ndarray | None = None
    ) -> Records | None:
        """Everything finished for this variant and condition, or None if nothing is.

        `around` limits the reading to the shards that hold these rows of `images`.
        """
        shards = self._shards_around(around)
        tables = dict(self._read("records", variant, condition, self._read_scores, shards))
        if not tables:
            return None
        subjects = len(self.info_of(variant).subjects)

        parts = [vars(self.kind.from_columns(t, subjects)).values() for t in tables.values()]
        checksums = [t["checksum"].to_numpy()[: len(t) // subjects] for t in tables.values()]
        image = np.r_[tuple(self.shards[shard] for shard in tables)].astype("i4")
        return Records(
            image, np.hstack(checksums), self.kind(*map(np.hstack, zip(*parts, strict=True)))
        )

    def logits(
        self, variant: str, condition: Condition, around: np.ndarray | None = None
    ) -> Logits | None:
        """The members' full logits on the images that keep them, or None if none do."""
        shards, images, values = self._shards_around(around), [], []
        for shard, flat in self._read("logits", variant, condition, unit_files.read_logits, shards):
            images.append(self.shards[shard].start + np.arange(self.kept(shard), dtype="i4"))
            values.append(flat.reshape(len(self.info.variants[variant]), self.kept(shard), -1))
        if not images:
            return None
        return Logits(np.hstack(images), np.hstack(values) if len(values) > 1 else values[0])

    def write(
        self,
        variant: str,
        condition: Condition,
        shard: int,
        scores: Any,
        checksum: np.ndarray,
        logits: np.ndarray | None,
        stamp: str = "",
    ) -> None:
        """Store a unit. `logits` is float32[member, at least `kept(shard)`, class].

        `stamp` describes the input files as they are now, so that `is_done` notices a change.
        """
        start, info = self.shards[shard].start, self.info_of(variant)
        if kept := self.kept(shard):
            assert logits is not None
            flat = np.ascontiguousarray(logits[:, :kept], "f4").reshape(-1)
            columns = unit_files.key_columns(list(info.members), start, kept)
            columns["logits"] = pa.FixedSizeListArray.from_arrays(flat, logits.shape[2])
            self._write("logits", variant, condition, shard, columns, stamp)
        subjects = list(info.subjects)
        columns = unit_files.key_columns(subjects, start, len(checksum))
        columns["checksum"] = np.tile(checksum.astype("u4"), len(subjects))
        columns |= scores.columns()
        self._write("records", variant, condition, shard, columns, stamp)

    def is_done(self, variant: str, condition: Condition, shard: int, stamp: str = "") -> bool:
        """Whether a unit is stored whole, undamaged and up to date."""
        for kind in ("records", "logits") if self.kept(shard) else ("records",):
            expected = self._metadata(kind, variant, condition, shard, stamp)
            try:
                path = self._path(kind, variant, condition, shard)
                if not expected.items() <= unit_files.footer(path).items():
                    return False
                with checksum.verified(path) as file:
                    self._check_layout(file, kind, variant, shard)
                    self._read_scores(file) if kind == "records" else unit_files.read_logits(file)
            except checksum.DAMAGE:
                return False
        return True

    def discard_if_files_changed(
        self, variant: str, condition: Condition, shard: int, stamp: str
    ) -> None:
        """Only a sweep can see that input files changed, so it must not leave the unit behind."""
        for kind in ("records", "logits"):
            self._claim_unit(kind, variant, condition, shard)
            found = self._read(kind, variant, condition, None, [shard])
            with suppress(UserError):  # A damaged file may stay, as none can read it.
                if any(metadata.get(b"stamp") != stamp.encode() for _, metadata in list(found)):
                    self._path(kind, variant, condition, shard).unlink()

    def _shards_around(self, rows: np.ndarray | None) -> list[int] | None:
        stops = [span.stop for span in self.shards]
        return None if rows is None else np.unique(np.searchsorted(stops, rows, "right")).tolist()

    def _is_saved(self) -> bool:
        with suppress(UserError, OSError):
            saved = Run.open(self.folder)
            same = saved.images.table() == self.images.table()
            return same and saved.stored_info == self.stored_info
        return False

    def _read(
        self,
        kind: str,
        variant: str,
        condition: Condition,
        read: Callable[[pq.ParquetFile], Any] | None,
        shards: Iterable[int] | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Each shard that is present and not stale, with what `read` makes of its file.

        Without `read`, that is the footer's metadata, and the rest of the file is left unread.
        """
        if variant not in self.info.variants or condition not in self.info.conditions:
            return
        for shard in range(len(self.shards)) if shards is None else shards:
            path = self._path(kind, variant, condition, shard)
            if not path.exists():
                continue
            expected = self._metadata(kind, variant, condition, shard)[b"fingerprint"]
            try:
                if not read:
                    footer = unit_files.footer(path)
                    if footer.get(b"fingerprint") == expected:
                        yield shard, footer
                        continue
                with checksum.verified(path) as file:  # A damaged fingerprint would pass for stale.
                    if read and (file.metadata.metadata or {})[b"fingerprint"] == expected:
                        self._check_layout(file, kind, variant, shard)
                        yield shard, read(file)
            except checksum.DAMAGE as error:
                raise _damaged(path) from error

    def _read_scores(self, file: pq.ParquetFile) -> pa.Table:
        return unit_files.read_scores(file, self.kind)

    def _check_layout(self, file: pq.ParquetFile, kind: str, variant: str, shard: int) -> None:
        """Check the number of rows. In a file without our checksum, nothing else does."""
        info, span = self.info_of(variant), self.shards[shard]
        rows = len(info.subjects) * (span.stop - span.start)
        if kind == "logits":
            rows = len(info.members) * self.kept(shard)
        if file.metadata.num_rows != rows:
            raise ValueError(f"it should have {rows} rows")

    def _write(
        self, kind: str, variant: str, condition: Condition, shard: int, columns: dict, stamp: str
    ) -> None:
        table = pa.table(columns, metadata=self._metadata(kind, variant, condition, shard, stamp))
        checksum.write(
            self._claim_unit(kind, variant, condition, shard),
            table,
            use_dictionary=["subject"],
            compression="none" if kind == "logits" else "snappy",  # floats do not compress
            write_statistics=False,
        )

    def _claim_unit(self, kind: str, variant: str, condition: Condition, shard: int) -> Path:
        path = self._path(kind, variant, condition, shard)
        if checksum.is_foreign(path):
            raise not_ours(path)
        return path

    def _path(self, kind: str, variant: str, condition: Condition, shard: int) -> Path:
        return self.folder / kind / variant / condition.slug / f"{shard:05}.parquet"

    def _metadata(
        self, kind: str, variant: str, condition: Condition, shard: int, stamp: str = ""
    ) -> dict[bytes, bytes]:
        terms = fingerprint.of_unit(
            self.info,
            self._variant_digests[variant],
            condition,
            (self.shards[shard].start, self._shard_digests[shard]),
            self.kept(shard) if kind == "logits" else None,
        )
        return {b"fingerprint": terms.encode(), b"stamp": stamp.encode()}

    @cached_property
    def _variant_digests(self) -> dict[str, str]:
        return {
            name: fingerprint.of_variant(self.info, self.info_of(name), name)
            for name in self.info.variants
        }

    @cached_property
    def _shard_digests(self) -> list[str]:
        return [self.images.digest(span) for span in self.shards]


def _damaged(path: Path) -> UserError:
    return UserError(
        f"{path} is damaged. Repeat the sweep, which redoes only what is not whole, or the import."
    )
