import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcssl import PcsslError, read_points
from tests.fixtures.shapes import cloud


def read(tmp_path, text, features=None, name="a.txt"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_points(tmp_path / name, features)


@settings(max_examples=300)
@given(
    seed=st.integers(0, 20),
    delimiter=st.sampled_from([",", ", ", ";", " ; ", "\t", " ", "   ", "|"]),
    header=st.sampled_from(
        [
            None,
            "x y z",
            "X Y Z",
            "//X Y Z",
            "#x y z",
            "X(m) Y(m) Z(m)",
            "Easting Northing Elevation",
        ]
    ),
    title=st.sampled_from(["", "Scan of site 4\n\n", "# 1 2 3\n", "Exported 2024-05-01, by me\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    habits=st.sets(
        st.sampled_from(["comma", "bom", "quotes", "trailing", "empty row", "count", "comment"])
    ),
)
def test_text_reads_the_same_however_it_is_saved(
    tmp_path, seed, delimiter, header, title, newline, habits
):
    xyz = cloud(6, seed)
    cells = [[f"{value:.3f}" for value in point] for point in xyz]
    if "comma" in habits:
        cells = [[cell.replace(".", ",") for cell in row] for row in cells]
    if "quotes" in habits or ("comma" in habits and "," in delimiter):
        cells = [[f'"{cell}"' for cell in row] for row in cells]
    lines = [delimiter.join(row) + delimiter * ("trailing" in habits) for row in cells]
    lines[3:3] = [delimiter * 2] * ("empty row" in habits) + ["# moved the tripod"] * (
        "comment" in habits
    )
    lines[:0] = ["6"] * ("count" in habits) + ([delimiter.join(header.split())] if header else [])
    text = "\ufeff" * ("bom" in habits) + title + newline.join(lines)
    np.testing.assert_array_equal(read(tmp_path, text), xyz)


@pytest.mark.parametrize(
    "text",
    [
        "id,Z,X,Y,kind\n1,3.5,1.5,2.5,wall\n2,6.5,4.5,5.5,door",
        ",x,y,z\n0,1.5,2.5,3.5\n1,4.5,5.5,6.5",
        ",0,1,2\n0,1.5,2.5,3.5\n1,4.5,5.5,6.5",
        "0,1,2\n1.5,2.5,3.5\n4.5,5.5,6.5",
        "x,y,z,note\n1.5,2.5,3.5,\n4.5,5.5,6.5,",
        "name;x;y;z\nP.1;1,5;2,5;3,5\nP.2;4,5;5,5;6,5",
        "X [m] Y [m] Z [m]\n1.5 2.5 3.5\n4.5 5.5 6.5",
        "1\n1.5 2.5 3.5\n1\n4.5 5.5 6.5",
        b"# H\xf6he\n1.5 2.5 3.5\n4.5 5.5 6.5",
    ],
)
def test_columns_are_found_by_name(tmp_path, text):
    assert read(tmp_path, text)[:, :3].tolist() == [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]


def test_rows_beyond_a_count_line_are_read_with_a_warning(tmp_path, caplog):
    assert len(read(tmp_path, "2\n1 2 3\n4 5 6\n7 8 9")) == 3
    assert "says it has 2 points, but has 3" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x y z\n1 2 3\n\n4 5\n7 8 9", "line 4, '4 5', has 2 values"),
        ("1 2 3\n" * 70_000 + "1 2 3 4\n" + "1 2 3\n" * 9, "line 70001"),
        ("1.5 2.5\n1 2 3", "on line 1"),
        ("n/a,2.5,3.5\n1.5,2.5,3.5", "on line 1"),
        ("1,2,3\n4,five,6", "line 2.*'five' where a number belongs"),
        ("1,2,3\n4,,6", "line 2"),
        ("5\n1 2 3", "claims 5 points, but it holds 1"),
        ("1,234\t2.5\t3.5", "thousands separator"),
        ("1,05,2,5,3,5", "commas both between values and for decimals"),
        ("x,y,z\n1,5,2,5,3,5", "3 names .* but 6 values on line 2"),
        ("a,b,c,d\n7,1.5,2.5,3.5", "Name three x, y and z"),
        ("id a b c\n7 1.5 2.5 3.5", "Name three x, y and z"),
        ("x,y,intensity\n1.5,2.5,3", "Name three x, y and z"),
        ("#N/A,2,3\n1,2,3", "on line 1"),
        ("1,2,3\n" * 600 + "#REF!,2,3", "line 601"),
        ("x,y,z,x\n1,2,3,4", "names an axis twice"),
        ("".join(f"{n} 1.5 2.5 3.5\n" for n in range(9)), "counts the rows"),
        ("1 2 3\n".encode("utf-16"), "Save it as UTF-8"),
        ("file,label\na.stl,bolt", "pass it as --labels"),
    ],
    ids=range(19),
)
def test_ambiguous_or_damaged_text_names_the_cause(tmp_path, text, cause):
    with pytest.raises(PcsslError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("tail", "feature", "expected"),
    [
        ("0 0.6 0.8", "normals", [0, 0.6, 0.8]),
        ("255 51 0", "color", [1, 0.2, 0]),
        ("255 51 0 0 0.6 0.8", "color", [1, 0.2, 0]),
        ("0 0.6 0.8 0.5 0.5 0.5", "color", [0.5] * 3),
        ("255 51 0 255", "color", [1, 0.2, 0]),
        ("-1200 255 51 0", "intensity", [-1200]),
        ("17", "intensity", [17]),
    ],
)
def test_unnamed_columns_are_told_apart_by_their_values(tmp_path, tail, feature, expected):
    assert read(tmp_path, f"1 2 3 {tail}", feature)[0, 3:].tolist() == expected


def test_unnamed_columns_that_could_be_either_are_not_guessed(tmp_path):
    with pytest.raises(PcsslError, match="Name its columns"):
        read(tmp_path, "1 2 3 10 20 30 40", "color")
    assert read(tmp_path, "1\n1 2 3 10 0 51 255", "color", "a.pts")[0, 3:].tolist() == [0, 0.2, 1]
