import csv

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcssl import PcsslError
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.shapes import cloud, labels_by_name, opened, write_cloud, write_table

NAMES = ["a/Écrou 1.npy", "a/same.npy", "b/17.npy", "b/same.npy", "b/v1.2, old.npy"]
EXPECTED = dict(zip(NAMES, ["nut; M6", None, "3", "nut; M6", '=bolt "x"'], strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for seed, name in enumerate(NAMES):
        write_cloud(folder / name, cloud(8, seed))
    return folder


SPELLINGS = [
    str,
    str.upper,
    lambda name: name.removesuffix(".npy"),
    lambda name: "C:\\scans\\" + name.replace("/", "\\"),
    lambda name: f" ./{name} ".replace("É", "E\u0301"),
    lambda name: name if "same" in name else name[2:-4],
]


@settings(max_examples=120)
@given(
    delimiter=st.sampled_from([",", ";", "\t", "xlsx"]),
    header=st.sampled_from([("file", "label"), ("FILE NAME", "Class"), ("path", "category"), None]),
    spell=st.sampled_from(SPELLINGS),
    habits=st.sets(st.sampled_from(["title", "empty rows", "swapped", "bom", "crlf"])),
)
def test_a_table_reads_the_same_however_it_is_saved(
    tmp_path, folder, delimiter, header, spell, habits
):
    rows = [[spell(name), 3.0 if label == "3" else label] for name, label in EXPECTED.items()]
    if header:
        rows = [row[::-1] if "swapped" in habits else row for row in [header, *rows]]
        rows[:0] = [["Parts, checked in May"], []] * ("title" in habits)
    rows[-1:-1] = [[], ["", ""]] * ("empty rows" in habits)
    path = tmp_path / ("labels.xlsx" if delimiter == "xlsx" else "labels.csv")
    if delimiter == "xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for cell in (cell for row in workbook.active for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        workbook.save(path)
    else:
        with path.open(
            "w", newline="", encoding="utf-8-sig" if "bom" in habits else "utf-8"
        ) as file:
            ending = "\r\n" if "crlf" in habits else "\n"
            csv.writer(file, delimiter=delimiter, lineterminator=ending).writerows(rows)
    assert labels_by_name(opened(folder, labels=path)) == EXPECTED


def test_rows_that_match_no_file_or_several_are_reported(tmp_path, folder, caplog):
    table = write_table(
        tmp_path / "t.csv", [("17", "Nut"), ("same", "nut"), ("gone.stl", "nut"), ("a/same", "NUT")]
    )
    found = labels_by_name(opened(folder, labels=table))
    assert {name: label for name, label in found.items() if label} == {
        "b/17.npy": "Nut",
        "a/same.npy": "Nut",
    }
    assert "Row 3 of t.csv names 'same', which matches several files" in caplog.text
    assert "Row 4 of t.csv names 'gone.stl', which matches no file" in caplog.text


def test_a_file_follows_its_group_out_of_training(tmp_path, folder):
    rows = [("17", "x", "Test", "g"), ("a/same", "", "", "G"), ("b/same", "y", "val", "")]
    data = opened(
        folder, labels=write_table(tmp_path / "t.csv", rows, ("file", "label", "split", "group"))
    )
    found = {split: list(data.read(split).names) for split in data.splits}
    assert found == {"train": [NAMES[0], NAMES[4]], "validation": [NAMES[3]], "test": NAMES[1:3]}


def test_a_table_among_the_shapes_is_not_one_of_them(tmp_path):
    write_cloud(tmp_path / "a.xyz", cloud())
    clouds = opened(tmp_path, labels=write_table(tmp_path / "labels.csv", [("a", "nut")])).read(
        "train"
    )
    assert (len(clouds), clouds.skipped) == (1, ())


def test_a_table_relabels_the_clouds_of_shards(tmp_path):
    written = write_modelnet(tmp_path / "set")
    table = write_table(tmp_path / "t.csv", [("ply_data_train1.h5#2", "odd")])
    clouds = opened(tmp_path / "set", labels=table).read("train", labelled=True)
    assert (clouds.xyz == written["train"][0][20:21]).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\n17,nut\nb/17.npy,bolt", "Rows 2 and 3 .* the labels 'nut' and 'bolt'"),
        ("file,label\nx,nut", "No row .* names one file"),
        ("file,label\n17,nut,M6", "Row 2 .* has 3 cells"),
        ('file,label\n17,"nut\na/same,bolt', "Close its quotes"),
        ("file,label,split\n17,nut,later", "Write train, validation or test"),
        ("file,label,split\n17,nut,\nsame,nut,test", "Row 3 .* several files"),
        ("file,split,group\n17,train,g\na/same,test,g", "both test and train"),
        ("file,label,label\n17,a,b", "two columns 'label'"),
        ("what,how,when\n17,a,b", "needs a header row"),
        ("file,label\n", "no rows"),
        ("", "needs a header row"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, folder, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(PcsslError, match=cause):
        opened(folder, labels=tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("name", "cause"), [("t.xlsx", "damaged"), ("t.xls", "Save it as XLSX"), ("t.csv", "UTF-8")]
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, folder, name, cause):
    (tmp_path / name).write_bytes(b"\xff\xfejunk")
    with pytest.raises(PcsslError, match=cause):
        opened(folder, labels=tmp_path / name)
