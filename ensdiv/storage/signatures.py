"""Recognise ensdiv's own files by their content, where no journal lists them.

Earlier releases kept no journal, and a file that was copied from a board comes without its line.
"""

import codecs
import json
import re
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from ensdiv.storage.hashes import artefact_digest

_TIMINGS = {"format", "timings", "backend", "variants"}
_DOCUMENTS = (
    {"format", "members", "variants", "class_names"},  # manifest.json
    {"format", "made_from", "weights", "layers"},  # a plan
    {"format", "image_list", "shard_size"},  # run.json
    {"format", "made_for", "batch"},  # tuning.json
    {"format", "given", "tightest"},  # limits.json
    {"format", "harms"},  # harm.json
    {"format", "imported_from"},  # imported.json
    _TIMINGS,
    {"format", "choice", "front", "budget_ms"},  # selection.json
    {"format", "generator_version", "keep_size"},  # generated.json
    {"format", "stages", "graphs"},  # shipment.json
    {"ensdiv", "verdict", "ensembles", "limits_from"},  # verdict.json
)

_CARD = {"format", "ensemble", "forced", "checked"}
"""A `card.json` that was edited, as by signing it, is the user's, and is never replaced."""

_BEFORE_JSON = codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n"
"""What an editor may put first."""

_STARTS = {
    r"card\.md": rb"# [^\n]+ in [^\n]+\n\n\*\*Verdict: ",
    r"summary\.md": rb"## ensdiv: [A-Z]+\n",
    r"junit\.xml": rb'<\?xml [^>]*>\n<testsuites name="ensdiv"',
    r"report\.html": rb"\s*<!doctype html>.*<title>ensdiv: ",
    r"metrics\.csv": rb"variant,subject,condition,metric,value,images,delta,",
    r"classes\.csv": rb"variant,subject,condition,class,name,recall,",
    r"coverage\.csv": rb"class,name,slice,thin,",
    r"newly-wrong\.csv": rb"id,newly_wrong_in,file,",
    r".+\.svg": rb'\s*<svg xmlns="[^"]+" viewBox="[^"]+" font-family="system-ui, sans-serif" ',
    r".+\.toml": rb"# Written by `ensdiv select`",
    r".+\.fitted\.json": rb'\[(\n"|\]\n)',
    r".+\.engine(\.failed)?\.log": rb"\Z|Warning: |Error: ",
    r".+\.engine(\.failed)?\.layers\.json": rb'\s*\{\s*"Layers"',
    r"(tf32-)?timing-[0-9a-f]{12}\.cache": rb"",  # The name holds a hash of ours.
}
"""A pattern of names, and how such a file starts."""

_GENERATED = rb"\xff\xd8.{18}\xff\xdb\0C\0\x05\x03\x04\x04\x04\x03\x05|\x89PNG.{33}IDAT\x78\x01"
"""A JPEG of quality 85 or a PNG of compression level 1, and no metadata."""


def is_document(path: Path) -> bool:
    """Whether it is one of the JSON files that ensdiv reads back, edited or not."""
    keys = _keys(path)
    return any(wanted <= keys for wanted in _DOCUMENTS)


def holds_timings(path: Path) -> bool:
    return _keys(path) >= _TIMINGS


def _keys(path: Path) -> set[str]:
    with suppress(ValueError), path.open("rb") as file:
        if file.read(64).lstrip(_BEFORE_JSON).startswith(b"{"):
            return set(json.loads(path.read_bytes()))
    return set()


def is_listed(path: Path) -> bool:
    """Whether it is a graph or an engine whose hash the export or the shipment states."""
    artefact = path.with_name(path.name.removesuffix(".data"))
    found = artefact.suffix in (".onnx", ".engine") and artefact_digest(artefact)
    lists = (path.with_name("manifest.json"), path.with_name("shipment.json"))
    return bool(found) and any(
        file.is_file() and f'"sha256": "{found}"'.encode() in file.read_bytes() for file in lists
    )


def is_output(path: Path) -> bool:
    """Whether it has the name and the start of something that ensdiv writes for others to read."""
    if path.name == "card.json":
        return _keys(path) >= _CARD
    if path.name.endswith(".probe.npz"):
        with suppress(BadZipFile), ZipFile(path) as arrays:
            return {"images.npy", "logits.npy", "reference.npy"} <= set(arrays.namelist())
    with path.open("rb") as file:
        start = file.read(512)
    if re.match(_GENERATED, start, re.DOTALL):
        return any((folder / "generated.json").is_file() for folder in path.parents)
    return any(
        re.fullmatch(name, path.name) and re.match(pattern, start, re.DOTALL)
        for name, pattern in _STARTS.items()
    )
