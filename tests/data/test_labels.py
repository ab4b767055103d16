import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensdiv.data.columns import Columns
from ensdiv.data.label_file import read_label_file
from ensdiv.data.photos import Photo
from ensdiv.errors import UserError
from ensdiv.tasks.classification.labels.class_map import read_class_map
from ensdiv.tasks.classification.labels.photos import label_photos
from tests.data.forms import WNIDS, write


def labelled(folder, ids, classes, names, **files):
    write(folder, {f"data/{id}.jpg": b"" for id in ids} | files)
    options = {option: folder / option for option in files}
    return label_photos(folder / "data", classes, names, **options).labels


def test_a_subset_of_classes_keeps_the_heads_indices(tmp_path):
    assert labelled(tmp_path, ["N3/a", "n1/b"], 3, ["n1", "n2", "n3"]) == {"N3/a": 2, "n1/b": 0}


def test_a_class_map_gives_folders_and_label_files_the_same_ids(tmp_path):
    expected, class_map = {"zebra/a": 0, "sea lion/b": 2}, "zebra\nant\nsea lion\n"
    assert labelled(tmp_path / "0", expected, 3, None, class_map=class_map) == expected
    for i, labels in enumerate(
        ["a.jpg 0\nb.jpg 2", "a,Zebra\nb,sea lion", "a.jpg zebra\nb.jpg sea lion"], 1
    ):
        files = {"class_map": class_map, "labels": labels}
        assert labelled(tmp_path / str(i), "ab", 3, None, **files) == expected


@pytest.mark.parametrize(
    ("ids", "classes", "names", "message"),
    [
        (["flat"], 2, ["n1", "n2"], "no class folder"),
        (["photos/n1/a"], 2, ["n1", "n2"], "'photos' is not one of"),
        (["cat/a", "dog/b"], 3, None, "3 classes, but the photos are in 2"),
        (["2/a", "10/b"], 2, None, "ambiguous"),
    ],
)
def test_labels_are_never_guessed(ids, classes, names, message, tmp_path):
    with pytest.raises(UserError, match=message):
        labelled(tmp_path, ids, classes, names)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("a 1\nb 1000", "count from 0"),
        ("a 5\nb -1", "run from -1 to 5"),
        ("a 5", "no label for 1 of the 2 photos"),
        ("a 5\nb 7\na 6", "Line 3 .* after 5"),
        ("a,5\nb,", "Line 2 .* no label"),
        ("a,5,1\nb,7,0", "not clear which is the label"),
        ("a,5\nb,1.000", r"Line 2 .*1\.000"),
        ("490\n361", "no row with a photo's name"),
        ("a 5\nb 7\nc.JPEG 490", "1 photos that are not in --data"),
        (f"a,{WNIDS[0]} 1 1 2 2 {WNIDS[1]} 1 1 2 2\nb,{WNIDS[0]}", "Line 1 .* several"),
        ("a 5\nb 7".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_label_file_is_refused(labels, message, tmp_path):
    with pytest.raises(UserError, match=message):
        labelled(tmp_path, "ab", 1000, WNIDS, labels=labels)


def test_the_devkits_numbers_are_refused_by_a_row_without_a_photo(tmp_path):
    write(tmp_path, {"data/a.jpg": b"", "labels": "a 5\nILSVRC2012_val_00000001.JPEG 490"})
    with pytest.raises(UserError, match="devkit"):
        label_photos(
            tmp_path / "data", 1000, WNIDS, tmp_path / "labels", columns=Columns(partial=True)
        )


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.dictionaries(
        st.text("aé1 ,;_", max_size=5).map("x{}z".format),
        st.integers(0, 999),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, -1]),
    st.booleans(),
)
def test_whatever_a_csv_writer_writes_is_read_back(
    tmp_path_factory, labels, mark, quoting, order, header
):
    text = io.StringIO()
    rows = [("file", "label")] * header + [(f"{name}.jpg", i) for name, i in labels.items()]
    csv.writer(text, delimiter=mark, quoting=quoting).writerows(row[::order] for row in rows)
    path = write(tmp_path_factory.getbasetemp(), {"labels.csv": text.getvalue()}) / "labels.csv"
    found = read_label_file(path, [Photo(name, path) for name in labels])
    assert found.labels == {name: str(i) for name, i in labels.items()} and not found.absent


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("timm.txt", "owl\nsea lion\nant\n"),
        ("windows.txt", "\ufeffowl\r\nsea lion \r\nant\r\n\r\n"),
        ("pairs.csv", "class;index\nant;2\nowl;0\nsea lion;1\n"),
        ("pairs.txt", "0 owl\n1 sea lion\n2 ant\n"),
        ("list.json", '["owl", "sea lion", "ant"]'),
        ("id2label.json", '{"2": "ant", "0": "owl", "1": "sea lion"}'),
        ("class_to_idx.json", '{"ant": 2, "owl": 0, "sea lion": 1}'),
    ],
)
def test_class_maps(name, text, tmp_path):
    found = read_class_map(write(tmp_path, {name: text}) / name, 3)
    assert found == {"owl": 0, "sea lion": 1, "ant": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Classes\nowl\nbee\nant", "lists 4 classes, but the members have 3"),
        ("owl\nant", "lists 2 classes"),
        ("owl\nant\nowl", "as class 0 and as class 2"),
        ("owl 1\nbee 2\nant 3", "count from 0"),
    ],
)
def test_a_class_map_must_fit_the_head(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_class_map(write(tmp_path, {"map.txt": text}) / "map.txt", 3)


def test_names_that_end_in_numbers_are_names(tmp_path):
    expected, class_map = {"Boeing 737/a": 0, "Airbus 320/b": 1}, "Boeing 737\nAirbus 320"
    assert labelled(tmp_path, expected, 2, None, class_map=class_map) == expected
    assert labelled(tmp_path, expected, None, None, class_map=class_map).keys() == expected.keys()


def test_row_numbers_are_not_taken_for_the_names_of_numbered_photos(tmp_path):
    labels = ",file,label\n0,1.jpg,5\n1,0.jpg,7"
    by_ending, by_heading = labels.replace("file", "no"), labels.replace(".jpg", "")
    for told in (by_ending, by_heading):
        found = labelled(tmp_path, "01", 1000, WNIDS, labels=told)
        assert found == {f"{WNIDS[5]}/1": 5, f"{WNIDS[7]}/0": 7}
    with pytest.raises(UserError, match="Columns 1 and 2"):
        labelled(tmp_path, "01", 1000, WNIDS, labels=by_ending.replace(".jpg", ""))


@pytest.mark.parametrize("mark", ", ")
def test_a_class_maps_indices_count_before_a_further_column(tmp_path, mark):
    rows = zip(WNIDS, (2, 0, 1), strict=False)
    (tmp_path / "map").write_text("".join(f"{w}{mark}{i}{mark}a word\n" for w, i in rows))
    assert list(read_class_map(tmp_path / "map", 3).values()) == [2, 0, 1]


def test_rows_for_another_folder_are_passed_over_or_warned_of(tmp_path, capsys):
    def labels(text):
        (tmp_path / "labels").write_text(text)
        return read_label_file(tmp_path / "labels", [Photo("a", tmp_path / "val/a.jpg")]).labels

    assert labels("name,label,class\ntrain/a.jpg,1,x\nval/a.jpg,2,y") == {"a": "2"}
    assert not capsys.readouterr().out
    assert labels("train/a.jpg,1") == {"a": "1"}
    assert "its folder differs" in capsys.readouterr().out
