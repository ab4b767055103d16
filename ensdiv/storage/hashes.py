"""Hashes that say what made a file, and whether it is still the same."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """SHA-256 of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            sha.update(block)
    return sha.hexdigest()


def artefact_digest(path: Path) -> str | None:
    """The hash of a graph or an engine, with the side file that holds weights past 2 GB."""
    if not path.is_file():
        return None
    weights = path.with_name(f"{path.name}.data")
    return (
        digest(file_digest(path), file_digest(weights)) if weights.exists() else file_digest(path)
    )
