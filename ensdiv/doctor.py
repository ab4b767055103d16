"""What is installed and usable here, and the fix for what is not."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from ensdiv.errors import UserError
from ensdiv.manifest import versions
from ensdiv.runners import choose_backend, cuda, tensorrt
from ensdiv.runners.backend import BACKENDS, why_unusable

_PACKAGES = {
    "torch": "export and generated corruptions",
    "timm": "export",
    "onnx": "export",
    "onnxscript": "export",
    "onnxruntime": "export",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    usable: bool
    detail: str
    """What was found, or the cause and its fix."""


def doctor() -> list[Finding]:
    installed = versions()
    findings = [Finding("ensdiv", True, f"{installed['ensdiv']}, on Python {installed['python']}")]
    findings += [_package(name, use) for name, use in _PACKAGES.items()]
    if not all(finding.usable or not find_spec(finding.subject) for finding in findings):
        return findings  # The checks below would only trip over the same broken import.
    if "onnxruntime" in installed and "onnxruntime-gpu" in installed:
        fix = "They overwrite each other's files. Uninstall both, and install one."
        findings.append(Finding("onnxruntime and onnxruntime-gpu", False, fix))

    gpu = cuda.find_gpu()
    no_gpu = f"{cuda.why_no_gpu()}. Check `nvidia-smi`, and that cuda-python has its CUDA version."
    findings.append(Finding("GPU", bool(gpu), str(gpu or no_gpu)))
    try:
        compiler = tensorrt.version(tensorrt.library())
        findings.append(
            Finding("build", True, compiler + ("" if gpu else ", which can only compile"))
        )
    except UserError as error:
        findings.append(Finding("build", False, str(error)))
    for name in BACKENDS:
        problem = why_unusable(name, gpu)
        findings.append(
            Finding(f"--backend {name}", not problem, problem or f"on the {gpu or 'CPU'}")
        )
    try:
        findings.append(Finding("--backend auto", True, str(choose_backend())))
    except UserError:
        findings.append(Finding("--backend auto", False, "Make one of the back ends usable."))

    photos = bool(find_spec("foolbox") and find_spec("skimage"))
    fix = "Run: pip install foolbox scikit-image"
    return [*findings, Finding("demo", photos, "its photos are installed" if photos else fix)]


def _package(name: str, use: str) -> Finding:
    if not find_spec(name):
        return Finding(name, False, f"Needed for {use}. Run: pip install {name}")
    try:
        return Finding(name, True, import_module(name).__version__)
    except Exception as error:  # A broken installation can raise anything.
        return Finding(name, False, f"It does not load ({error}). Reinstall it.")
