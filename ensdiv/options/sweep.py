"""Where a sweep runs, and what it stores."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ensdiv.errors import UserError
from ensdiv.options.analysis import SampleOptions
from ensdiv.options.data import DataOptions, LabelOptions
from ensdiv.options.declare import FilePath, Options, one_of, option, within
from ensdiv.options.export import LARGEST_BATCH, VariantOptions

SHARD_SIZE, MOST_DEVICES, MOST_JOBS = 1024, 64, 10_000

_device = partial(option, panel="Device")


def _count_or_all(value: int | str, flag: str) -> int | None:
    text = str(value).strip().lower()
    if text != "all" and not text.isdecimal():
        raise UserError(f"{flag} is {value!r}. Give a number of images, or all.")
    return None if text == "all" else int(text)


def _device_names(value: str | Iterable[int | str], flag: str) -> tuple[str, ...]:
    names = [
        str(n).strip().lower() for n in (value.split(",") if isinstance(value, str) else value)
    ]
    gpus = all(name.isdecimal() for name in names) and len(set(names)) == len(names)
    if not (0 < len(names) <= MOST_DEVICES and (gpus or set(names) == {"cpu"})):
        raise UserError(
            f"{flag} is {','.join(names)!r}. Give up to {MOST_DEVICES} distinct GPU numbers, as in "
            "0,1, or cpu,cpu for two workers without a GPU."
        )
    return tuple(names)


@dataclass(frozen=True, kw_only=True)
class BackendOptions(VariantOptions):
    backend: str = _device("auto", "auto, tensorrt, onnxruntime or torch.")
    device: str = _device("auto", "auto, cuda or cpu.")


@dataclass(frozen=True, kw_only=True)
class CombiningOptions(BackendOptions):
    plain_reference: bool = option(
        False, "Leave the reference as the plain mean, so that a study's combiners are judged."
    )


@dataclass(frozen=True, kw_only=True)
class LogitOptions(Options):
    keep_logits: int | str | None = option(
        1000,
        "Images a condition that keep full logits, for KL and select, or all.",
        _count_or_all,
        metavar="N",
    )

    def kept_of(self, images: int) -> int:
        return images if self.keep_logits is None else int(self.keep_logits)


@dataclass(frozen=True, kw_only=True)
class ImportOptions(SampleOptions, LabelOptions, LogitOptions):
    """Those of the labels are not for classifiers, whose files of logits hold their own."""

    variant: str | None = option(None, "The files are of this variant, and are added to the run.")
    member: str | None = option(None, "They are of this member of that variant.")
    sha256: tuple[str, ...] | str | None = option(
        None,
        "That of the graph or engine that made them, or a file from sha256sum. Repeat for more.",
        lambda value, flag: (str(value),) if isinstance(value, str | Path) else tuple(value),
        repeated=True,
        metavar="HASH",
    )
    class_names: FilePath = option(
        None, "Segmenters' classes in the order of their logits, one a line.", panel="Data"
    )
    data: FilePath = option(
        None, "The photos, for YOLO labels and for the page.", panel="Data", metavar="DIR"
    )


@dataclass(frozen=True, kw_only=True)
class SweepOptions(CombiningOptions, LogitOptions, DataOptions):
    reference: str = option(
        "fp32", "fp32, or tf32, which is faster on a GPU.", one_of("reference", "fp32", "tf32")
    )
    audit: int = option(
        SHARD_SIZE, "Images a condition that fp32 runs on beside tf32.", within(1, 10**9)
    )
    until_decided: bool = option(False, "Stop each condition once its checks are settled.")
    batch: int | None = _device(
        None, "Images a batch.", within(1, LARGEST_BATCH), shown="the fastest"
    )
    workers: int | None = _device(None, "Decoding threads.", within(1, 1024), shown="all cores")
    compile: bool | None = _device(None, "Use torch.compile.", shown="in a long sweep on a GPU")
    devices: tuple[int | str, ...] | str | None = _device(
        None, "GPUs to share the sweep, as in 0,1.", _device_names, metavar="LIST"
    )
    scheduler: str | None = _device(
        None, "The address of a Dask scheduler to join.", metavar="ADDRESS"
    )
    shard_size: int = option(SHARD_SIZE, "Images a stored file.", within(1, SHARD_SIZE), flag="")

    @property
    def workers_device(self) -> str:
        """`device`, as the workers that `devices` starts must take it."""
        return self.device if not self.devices else "cpu" if "cpu" in self.devices else "cuda"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.devices and self.scheduler is not None:
            raise UserError(
                "--devices starts a cluster, and --scheduler joins one. Give one of them."
            )
        if self.devices and self.device.lower() not in ("auto", self.workers_device):
            names = ",".join(map(str, self.devices))
            raise UserError(f"--devices {names} contradicts --device {self.device}.")


@dataclass(frozen=True, kw_only=True)
class JobOptions(SweepOptions):
    """A sweep's options, with those that a study lacks since it always makes a whole run."""

    dry_run: bool = option(False, "Estimate time and disk, and store nothing.")
    shard: str | None = option(
        None, "This job's part of the shards in a job array, as in 3/8.", metavar="I/N"
    )

    @property
    def array_job(self) -> tuple[int, int] | None:
        """Its index from 0, and the number of jobs. `n/n` is `0/n`, so an array may start at 1."""
        if not self.shard:
            return None
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", self.shard)
        index, count = map(int, found.groups()) if found else (0, 0)
        if not (1 <= count <= MOST_JOBS and index <= count):
            raise UserError(
                f"--shard is {self.shard!r}. Write i/n, as in 3/8, with n up to {MOST_JOBS:,} and "
                "i from 1 to n, or from 0 to n - 1."
            )
        return index % count, count

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.array_job and self.until_decided:
            raise UserError(
                "--until-decided needs all results, so it cannot go with --shard. Use --devices."
            )
        if self.array_job and self.unlabelled:
            raise UserError(
                "Label the frames first, with --unlabelled --conditions clean and no --shard. "
                "Then give that run to each job as --labels."
            )
