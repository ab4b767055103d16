"""Lists of classes, in which a misread line would give every later class another's number."""

import pytest

from ensdiv.analysis.class_names import by_label
from ensdiv.console import say
from ensdiv.data.name_files import read_names
from ensdiv.errors import UserError
from ensdiv.tasks.classification.labels.class_map import read_class_map
from tests.data.forms import choose, jpeg, write


@pytest.mark.parametrize(
    ("text", "second"),
    [
        ("names: [car, '', 30]", "(class 1)"),
        ("nc: 3\nnames:\n  - car\n  -\n  - 30", "(class 1)"),
        ("names:\n  2: 30\n  0: car\n  1:\n", "(class 1)"),
        ("names: coco.names", "no"),
        ("names: data/coco.names", "no"),
    ],
)
def test_yaml_names_keep_their_numbers(tmp_path, text, second):
    write(tmp_path, {"data.yaml": text, "coco.names": "car\n\nno\n\n30\n\n\n"})
    assert read_names(tmp_path / "data.yaml") == ("car", second, "30")
    assert read_class_map(tmp_path / "data.yaml", 3) == {"car": 0, second: 1, "30": 2}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "nc: 2\nnames:\n\t- car", "not valid YAML: .* line 3"),
        ("data.yaml", "names: absent.names", "no such file"),
        ("data.yaml", "nc: 3\nnames: [car, bus]", "`nc: 3`, but 2 names"),
        ("data.yaml", "names: {1: car, 2: bus}", "lack class 0"),
        ("data.yaml", "names:\n- limit: 30", "in quotes"),
        ("data.yaml", "train: images", "has no `names`"),
        ("classes.txt", "car\nbus\n\nvan", "Line 3 .* is empty"),
    ],
)
def test_names_in_doubt_are_refused(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read_names(write(tmp_path, {name: text}) / name)


@pytest.mark.parametrize(
    "text",
    [
        "Class,Class\nindex,name\n0,cat\n1,dog\n2,eel",
        "name,index\ntext,number\neel,2\ncat,0\ndog,1",
        "Class,,Style\nindex,name,colour\n2,eel,red\n0,cat,red\n1,dog,blue",
        "name;colour\nName;Farbe\ncat;red\ndog;red\neel;red",
        '"class\nindex","class\nname"\n0,cat\n1,dog\n2,eel',
    ],
)
def test_a_header_of_two_rows_is_no_class(tmp_path, text):
    path = write(tmp_path, {"map.csv": text}) / "map.csv"
    assert read_class_map(path, 3) == {"cat": 0, "dog": 1, "eel": 2}
    with pytest.raises(UserError, match="lists 3 classes"):
        read_class_map(path, 4)


def test_a_name_with_a_slash_or_a_control_character_is_a_class_like_any(tmp_path, capsys):
    names = "30 km/h", "stop\x1b[2J"
    files = {f"data/{i}.jpg": jpeg(i, (8, 8)) for i in range(2)}
    write(tmp_path, files | {"labels.csv": f"0.jpg,{names[0]}\n1.jpg,{names[1]}"})
    images = choose(tmp_path / "data", (2, names), labels=tmp_path / "labels.csv").images
    assert by_label({names[0]: 1, names[1]: 2}, images) == {0: 1, 1: 2}
    capsys.readouterr()
    say(names[1])
    assert capsys.readouterr().out == "stop\\x1b[2J\n"
