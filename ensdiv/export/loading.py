"""Load a source as the kind of member that it is."""

from ensdiv.corruptions import own_code
from ensdiv.corruptions.own_digest import code_digest
from ensdiv.errors import UserError, unknown
from ensdiv.formats.manifest import Source
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.tasks.classification.members.classifier import Classifier, load
from ensdiv.tasks.detection.members.box_heads import FORMS, Form
from ensdiv.tasks.detection.members.detector import Detector


def load_member(source: Source) -> Classifier | OwnOnnx:
    return load_graph(source.model, source) if source.is_onnx or source.form else load(source)


def load_graph(path: str, source: Source) -> OwnOnnx:
    if not (form := source.form):
        return OwnOnnx(path, source)
    if form != "detr" and not source.is_onnx:
        raise UserError(
            f"{source.model} is neither an ONNX file nor a DETR. Export it with torch.onnx.export, "
            "with raw heads, and give that file."
        )
    if form in FORMS:
        return Detector(path, source, FORMS[form], form)
    if ":" not in form:
        raise unknown("detector", form, [*FORMS, "MODULE:FUNCTION"])
    function = own_code.load(form)
    return Detector(path, source, Form(function), code_digest(function))
