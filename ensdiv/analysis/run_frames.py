"""Make a run's frames again, as its sweep gave them to the members."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from ensdiv.conditions import CLEAN, Condition, pixel_version
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.own import OwnFunction
from ensdiv.data.files import File, checksum, read
from ensdiv.data.photos import keys_of
from ensdiv.data.run_frames import decode_frame, locate, read_from, with_fit
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Manifest
from ensdiv.options.corruptions import Given
from ensdiv.options.declare import FilePath
from ensdiv.records import Run


class NotAtHand(Exception):
    """Raised, with the reason, when some of a run's images are not available here."""


def frame_of(manifest: Manifest, run: Run | None) -> Frame:
    """The frame with the fit that was judged, which a sweep may have changed from the export's."""
    if run and run.info.preprocessing.endswith(str(run.info.frame)):
        return run.info.frame
    return manifest.frame


class RunFrames:
    """A run's frames. A folder that the user gave must hold them. A recorded one may be gone."""

    def __init__(
        self,
        run: Run,
        data: FilePath = None,
        imagenet_c: FilePath = None,
        corruptions: Mapping[str, Given] | None = None,
        fit: Given | None = None,
    ) -> None:
        self.info = with_fit(run.info, fit)
        self._run, self._imagenet_c, self._functions = run, imagenet_c, corruptions or {}
        is_given, data = bool(data), data or run.info.data
        if not data:
            raise NotAtHand("the run does not say where its photos are (--data)")
        try:
            self._photos = locate(data, CLEAN, run.images.ids)
            if lacking := [id for id in run.images.ids if id not in self._photos]:
                raise UserError(
                    f"--data lacks {len(lacking):,} of the {len(run.images):,} photos of "
                    f"{run.folder}, such as {lacking[0]}. Give the photos that it was made from."
                )
        except UserError as error:
            if is_given:
                raise
            cause = str(error).rstrip(".")
            raise NotAtHand(f"its photos cannot be taken from {data} (--data). {cause}") from error
        self._corrupted = lru_cache(1)(self._corrupted_files)

    def of(self, condition: Condition, rows: np.ndarray, checksums: np.ndarray) -> np.ndarray:
        """uint8[row, height, width, 3], from files that have the recorded `checksums`."""
        info, ids = self.info, [self._run.images.ids[row] for row in rows]
        stored, frames = read_from(info, condition), []
        files = self._photos if stored == CLEAN else self._corrupted(stored)
        for id, recorded in zip(ids, checksums, strict=True):
            data = read(files[id])
            if checksum(files[id], data) != recorded:
                raise NotAtHand(f"the file of {id} has changed")
            frames.append(decode_frame(info, stored, files[id], data))
        if stored == condition:
            return np.stack(frames)
        return self._generated(condition, np.stack(frames), keys_of(ids))

    def _corrupted_files(self, condition: Condition) -> dict[str, File]:
        root = self._imagenet_c or self._run.info.imagenet_c or ""
        try:
            return locate(Path(root), condition, self._run.images.ids)
        except UserError as error:
            if self._imagenet_c:
                raise
            raise NotAtHand(f"the files are no longer all in {root} (--imagenet-c)") from error

    def _generated(self, condition: Condition, frames: np.ndarray, keys: np.ndarray) -> np.ndarray:
        info, name, severity = self._run.info, condition.corruption, condition.severity
        if condition.is_own:
            # Code that only a run names is never imported.
            given = self._functions.get(name)
            if not given:
                raise NotAtHand("your own function made them (--corruption)")
            function = OwnFunction(name, given, info.own(name).seed or 0, info.frame.shape).loaded()
            if function.source != info.own(name).source:
                raise NotAtHand(f"the code of {name} has changed, or ensdiv 0.2.0 swept it")
            return function(frames, severity, keys, cores())
        if info.corruptions.of([condition]).generator != pixel_version([condition]):
            raise NotAtHand("an earlier version of the generator made them")
        return corrupt(frames, name, severity, keys, seed=info.corruptions.seed or 0)
