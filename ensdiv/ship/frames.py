"""Make a run's frames again, as its sweep gave them to the members."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ensdiv.conditions import CLEAN, Condition, pixel_version
from ensdiv.corruptions.draws import salt
from ensdiv.corruptions.own import OwnFunction
from ensdiv.corruptions.severities import program_for
from ensdiv.data.decode import Decoding, decode_cropped, decode_photo
from ensdiv.data.depth import FULL
from ensdiv.data.files import File, checksum, read
from ensdiv.data.imagenet_c import choose_conditions, find_files
from ensdiv.data.photos import files_of
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Manifest
from ensdiv.native import cpu
from ensdiv.options.ship import ShipOptions
from ensdiv.records import Run
from ensdiv.tasks.classification.labels.photos import label_photos


class NotAtHand(Exception):
    """Says why some of a run's images cannot be had here."""


def frame_of(manifest: Manifest, run: Run | None) -> Frame:
    """With the fit that was judged, which a sweep may have changed from the export's."""
    if run and run.info.preprocessing.endswith(str(run.info.frame)):
        return run.info.frame
    return manifest.frame


class RunFrames:
    """A place that the user gave must hold the images. One that the run recorded may be gone."""

    def __init__(self, run: Run, manifest: Manifest, options: ShipOptions) -> None:
        self._run, self._options, self._frame = run, options, frame_of(manifest, run)
        self._decoding = Decoding(run.info.options.get("bit_depth", FULL))
        if not (data := options.data or run.info.data):
            raise NotAtHand("the run does not say where its photos are (--data)")
        try:
            self._photos = label_photos(data, manifest.classes, None, run.folder).photos
        except UserError as error:
            if options.data:
                raise
            cause = str(error).rstrip(".")
            raise NotAtHand(f"its photos cannot be taken from {data} (--data). {cause}") from error
        self._files: dict[Condition, Sequence[File]] = {CLEAN: files_of(self._photos)}

    def of(self, condition: Condition, rows: np.ndarray, checksums: np.ndarray) -> np.ndarray:
        """uint8[row, height, width, 3], from files that have the recorded `checksums`."""
        stored = condition != CLEAN and self._run.info.made(condition).origin != "generated"
        files = self._corrupted_files(condition) if stored else self._files[CLEAN]
        frames = np.empty((len(rows), *self._frame.shape), np.uint8)
        for row, recorded, out in zip(rows.tolist(), checksums, frames, strict=True):
            if checksum(files[row], data := read(files[row])) != recorded:
                raise NotAtHand(f"the file of {self._run.images.ids[row]} has changed")
            if stored:
                decode_cropped(data, out, files[row], self._decoding)
            else:
                decode_photo(data, out, files[row], self._frame, self._decoding)
        if stored or condition == CLEAN:
            return frames
        return self._generated(condition, frames, [self._photos[row].key for row in rows])

    def _corrupted_files(self, condition: Condition) -> Sequence[File]:
        if condition not in self._files:
            root = self._options.imagenet_c or self._run.info.imagenet_c or ""
            try:
                folder = choose_conditions(Path(root), [str(condition)])[1][condition]
                found = next(find_files([folder], self._photos))
            except UserError as error:
                if self._options.imagenet_c:
                    raise
                raise NotAtHand(f"the files are no longer all in {root} (--imagenet-c)") from error
            self._files = {CLEAN: self._files[CLEAN], condition: found}
        return self._files[condition]

    def _generated(self, condition: Condition, frames: np.ndarray, keys: list[int]) -> np.ndarray:
        info, name, severity = self._run.info, condition.corruption, condition.severity
        if condition.is_own:
            # Code that only a run names is never imported.
            if not (given := (self._options.corruptions or {}).get(name)):
                raise NotAtHand("your own function made them (--corruption)")
            function = OwnFunction.load(name, given, info.own(name).seed or 0)
            if function.source != info.own(name).source:
                raise NotAtHand(f"the code of {name} has changed")
            return function(frames, severity, keys, cores())
        if info.corruptions.of([condition]).generator != pixel_version([condition]):
            raise NotAtHand("an earlier version of the generator made them")
        program, seed = program_for(name, severity, *self._frame.size), info.corruptions.seed or 0
        return cpu.run(program, frames, np.array(keys, "i8"), salt(seed, name, severity), cores())
