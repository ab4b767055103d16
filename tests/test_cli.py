import subprocess
import sys

import pytest

COMMANDS = ["export", "build", "bench", "sweep", "compare", "select", "run", "demo", "import"]
COMMANDS += ["corrupt", "doctor", "ship", "repair"]


def imported_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return done.stdout, set(done.stderr.split())


def test_help_lists_the_commands_and_imports_nothing_heavy():
    said, modules = imported_by("from ensdiv.cli import app; app(['--help'])")
    assert all(f" {command} " in said for command in COMMANDS)
    assert not modules & {"numpy", "torch", "pyarrow", "pydantic", "onnxruntime"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build nowhere", "no manifest.json"),
        ("sweep nowhere --data . --out run", "no manifest.json"),
        ("sweep nowhere --data . --out run --keep-logits some", "--keep-logits"),
        ("export a b --out x --mix mine=int8", "needs 2 precisions"),
        ("export a.onnx b=c.pth --out x --mean 0.5 --mean 0.4", "--mean mine=0.5"),
        ("bench nowhere --rate 30 --deadline 33", "with its unit"),
        ("run nothing", "demo, paper"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(ensdiv, tmp_path, arguments, message):
    assert message in ensdiv(*arguments.split(), status=2, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_doctor_gives_a_fix_for_what_is_missing(monkeypatch):
    from ensdiv import doctor

    find_spec = doctor.find_spec
    monkeypatch.setattr(doctor, "find_spec", lambda name: name != "timm" and find_spec(name))
    findings = {finding.subject: finding for finding in doctor.doctor()}
    assert not findings["timm"].usable and "pip install timm" in findings["timm"].detail
    assert findings["torch"].usable and findings["--backend auto"].usable
