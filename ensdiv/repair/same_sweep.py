"""Repeat the sweep that made a run, with one more variant, so that none of its records is lost."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from shlex import quote
from typing import Any

from ensdiv.conditions import CLEAN
from ensdiv.console import first_few, quiet
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.formats.repair import ENDING
from ensdiv.options.corruptions import Given
from ensdiv.options.repair import RepairOptions
from ensdiv.options.sweep import SweepOptions
from ensdiv.records import Run
from ensdiv.runners import choose_backend
from ensdiv.sweep import sweep
from ensdiv.sweep.inputs import Inputs, choose_inputs
from ensdiv.sweep.setup import compiling, prepare

AGAIN = "Repeat `ensdiv sweep` first, so that the repair starts from a verdict that holds."


@dataclass(frozen=True)
class SameSweep:
    run: Run
    options: SweepOptions
    inputs: Inputs

    @classmethod
    def of(cls, run: Run, manifest: Manifest, repaired: str, given: RepairOptions) -> "SameSweep":
        """Raises unless the export, the photos and the user's functions are those of the run."""
        info = run.info
        for variant, executions in info.variants.items():
            if variant.endswith(ENDING) and not repaired.startswith(variant):
                continue  # A repair that was stopped may have replaced its graphs.
            mix = manifest.precisions(variant) if variant in (*manifest.variants, "tf32") else {}
            graphs = {member: manifest.graph(member, p).sha256 for member, p in mix.items()}
            if graphs != {member: ran.graph for member, ran in executions.items()}:
                raise UserError(f"{variant} in {info.export} is not what the run swept. {AGAIN}")
        options = _options_of(run, given.corruptions or {}, given.fit)
        with quiet():
            inputs = choose_inputs(str(info.data), manifest, options, run.folder)
        labels = (
            dict(zip(images.ids, images.labels.tolist(), strict=True))
            for images in (run.images, inputs.images)
        )
        if next(labels) != next(labels):
            raise UserError(f"The photos or labels in {info.data} have changed. {AGAIN}")
        now = replace(info, corruptions=inputs.corruptions, own_corruptions=inputs.own_corruptions)
        if changed := [c for c in info.conditions if c != CLEAN and info.made(c) != now.made(c)]:
            raise UserError(f"{first_few(changed, 3)} would now have other pixels. {AGAIN}")
        return cls(run, options, inputs)

    def why_not_here(self, new: str) -> str | None:
        """How this machine would run the members otherwise than the run did, if it would."""
        info, options = self.run.info, self.options
        ran = next(one for variant in info.variants.values() for one in variant.values())
        there = f"they are from {ran.backend} {ran.version} on the {ran.device}"
        try:
            if choose_backend(options.backend, options.device).device != ran.device:
                return there
        except UserError:
            return there
        variants = [name for name in self._variants() if name != new]
        with quiet():
            setup = compiling(prepare(self.export, variants, options), 0, options.compile)
        is_alike = all(setup.executions[name] == info.variants[name] for name in variants)
        return None if is_alike else f"{there}, with other engines or versions than are here"

    @property
    def export(self) -> Path:
        return Path(str(self.run.info.export))

    def _variants(self) -> list[str]:
        """The run's, but for any that descended from a repair which has now been replaced."""
        exported = Manifest.open(self.export).variants
        return [v for v in self.run.info.variants if v in exported or not v.endswith(ENDING)]

    def sweep(self, variant: str) -> Run:
        info = self.run.info
        options = replace(self.options, variants=(*self._variants(), variant)).part(SweepOptions)
        joined: dict[str, Any] = {"ensembles": info.ensembles, "combiners": info.combiners}
        return sweep(self.export, str(info.data), self.run.folder, **joined, **options)


def _options_of(run: Run, functions: Mapping[str, Given], fit: Given | None) -> SweepOptions:
    info = run.info
    generated = [name for name, made in info.own_corruptions.items() if made.origin == "generated"]
    if absent := [name for name in generated if name not in functions]:
        addresses = info.options.get("corruptions", {})
        flags = (quote(f"{name}={addresses.get(name) or 'MODULE:FUNCTION'}") for name in absent)
        raise UserError(
            f"The run has your own {', '.join(absent)}, and code that only a run names is never "
            f"imported. Add --corruption {' --corruption '.join(flags)}"
        )
    ran = [one for executions in info.variants.values() for one in executions.values()]
    names = {entry.name for entry in fields(SweepOptions)}
    given: dict[str, Any] = {name: v for name, v in info.options.items() if name in names}
    given |= {
        "corruptions": {name: functions[name] for name in generated},
        "fit": fit or given.get("fit"),
        "imagenet_c": info.imagenet_c,
        "conditions": tuple(map(str, info.conditions)),
        "keep_logits": info.keep_logits,
        "shard_size": info.shard_size,
        "plain_reference": info.plain_reference,
        "until_decided": info.stopping is not None,
        "backend": ran[0].backend,
        "device": "cpu" if ran[0].device == "CPU" else "cuda",
        "compile": any(one.version.endswith("compiled") for one in ran),
    }
    return SweepOptions(**given)
