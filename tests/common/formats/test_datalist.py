import json

import pytest

from common import Refusal
from common.formats.datalist import read_split, read_splits

LISTED = {
    "training": [{"image": "scans/é a.nii", "label": "scans/b.nii", "patient": "1", "weight": 0.5}],
    "validation": [{"image": "scans/b.nii", "label": "scans/b.nii", "patient": "2"}],
}
TABLE = "image,label,patient,weight,split\nscans/é a.nii,scans/b.nii,1,0.5,\nscans/b.nii,scans/b.nii,2,,validation\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("é a.nii", "b.nii"):
        (tmp_path / "scans" / name).touch()

    def read(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_splits(tmp_path / name, ["training", "validation"], ["label"])

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", json.dumps(LISTED, ensure_ascii=False).replace("/", "\\\\")),
        ("list.csv", TABLE),
        ("LIST.CSV", TABLE.replace("\n", "\r\n").replace("/", "\\") + ",,,,\r\n"),
        ("list.csv", "sep=;\n" + TABLE.replace(",", ";").replace("0.5", "0,5")),
        ("list.txt", TABLE.replace(",", "\t")),
        ("list.csv", TABLE.replace(",", " , ").replace("image", "Image").replace("validation", "Val")),
        ("list.csv", TABLE.replace("scans/é a.nii", '"""scans/é a.nii"""')),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(read, name, text, encoding):
    assert read(name, text, encoding) == read("clean.json", json.dumps(LISTED))


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        (TABLE, "cp1252", "Save it in UTF-8"),
        (TABLE.replace("validation", "held"), "utf-8", "the split 'held'"),
        (TABLE.replace("validation", "validation,x"), "utf-8", "more cells than the header"),
        (TABLE.replace(",2,", ",1,"), "utf-8", "by patient"),
        (TABLE.replace("image", "scan"), "utf-8", "has no 'image'"),
        (TABLE.replace("é a", "c"), "utf-8", r"c\.nii, which does not exist"),
        ("", "utf-8", "not a readable datalist"),
    ],
)
def test_a_list_that_is_ambiguous_or_wrong_is_refused_with_the_cause(read, text, encoding, cause):
    with pytest.raises(Refusal, match=cause):
        read("list.csv", text, encoding)


def test_evaluation_takes_the_held_out_cases_unless_told_otherwise(read, tmp_path):
    splits = read("list.csv", TABLE)
    assert read_split(tmp_path / "list.csv", None, []) == splits["validation"]
    assert read_split(tmp_path / "list.csv", "training", []) == splits["training"]
    with pytest.raises(Refusal, match="no cases under 'test'"):
        read_split(tmp_path / "list.csv", "test", [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("list.csv", TABLE.replace("split", word)) for word in ("set", "Subset", "partition", "used for")),
        *(("list.csv", TABLE.replace("patient", word)) for word in ("patient_id", "PatientID", "Subject ID")),
        *(("list.csv", TABLE.replace("label", word)) for word in ("labels", "Segmentation")),
        *(("list.json", json.dumps(LISTED).replace("validation", word)) for word in ("val", "Valid")),
        ("list.json", json.dumps([*LISTED["training"], LISTED["validation"][0] | {"split": "val"}])),
    ],
)
def test_what_plainly_means_split_patient_or_label_is_honoured(read, name, text):
    assert read(name, text) == read("clean.json", json.dumps(LISTED))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace(",1,", ",Smith,").replace(",2,", ",smith ,"), "by patient"),
        (TABLE.replace(",1,", ",007,").replace(",2,", ",7,"), "by patient"),
        (TABLE.replace(",2,", ",,"), "no 'patient'"),
        (TABLE.replace("weight", "subject"), "both 'patient' and 'subject'"),
        (TABLE.replace("split", "fold").replace("validation", "1"), "the split '1'"),
        ("image,label,split\nv1/p01.nii,a,train\nv2/p01.nii,b,test\n", "by patient"),
    ],
)
def test_a_list_that_could_leak_is_refused(read, text, cause):
    with pytest.raises(Refusal, match=cause):
        read("list.csv", text)


def test_any_other_column_is_named_once(read, capsys):
    assert "age" not in read("list.csv", TABLE.replace("weight", "age"))["training"][0]
    assert capsys.readouterr().out.count("age.") == 1
