import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cusvm_plates.files import _tables, read_table, read_table_in_chunks
from cusvm_plates.vehicles import read_sizes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.conftest import FIXTURE_DIRECTORY

CLASSIFY_ARGUMENTS = (
    "vehicles",
    "classify",
    "t.csv",
    "--model",
    FIXTURE_DIRECTORY / "fleet_v1.sizes",
)


@pytest.fixture
def parse_table(tmp_path):
    def parse_text(text, *required_columns):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_table(tmp_path / "t.csv", required_columns or ["a"])

    return parse_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1.450;0,5\n950;1\n", [1450, 950]),
        ("a;b\n1.450;0.5\n950;1\n", [1.45, 950]),
        ("a;b\n1,450;0.5\n", [1450]),
        ("a;b\n1,450;2\n", [1.45]),
        ("a,b\n1.450,2\n", [1.45]),
        ("a\tb\n1.450\t2\n", [1.45]),
        ("a\tb\n1,45\t2\n", [1.45]),
        ('a,b\n"1,45",2\n', [1.45]),
        ('a,b\n"1,450",2.5\n', [1450]),
        ("a;b\n1.234.567,5;1\n1.450;1\n", [1234567.5, 1450]),
        ("a;b\n1\u00a0450,5;1\n−0,35;1\n1,5E-3;1\n", [1450.5, -0.35, 0.0015]),
        ("a;b;day\n1.450;0,5;03.01.2027\n", [1450]),
        ("a;b;c\n1.25;0,5;1\n1.450;1;1\n", [1.25, 1.45]),
    ],
)
def test_table_numbers_decimal_separator_is_detected_from_all_columns(text, expected, parse_table):
    assert_allclose(parse_table(text).get_numbers("a"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n950;1\n1.450;2\n", "line 3: 'a' is '1.450', which may have decimals or thousands"),
        ("a\tb\n950\t1\n1.450\t2\n", "decimals or thousands"),
        ('a,b\n"1,450",2\n', "decimals or thousands"),
        ("a;b;c\n1.450;0,5;0.5\n", "decimals or thousands"),
        ("a;b\n1,5;1\n1.25;1\n", "line 3: 'a' is '1.25', but others have a decimal comma"),
        ("a,b\n1_1,2\n", "'1_1', not a finite number"),
        ("a,b\n1 2,2\n", "'1 2', not a finite number"),
        ('a,b\n"1\n2",2\n', "not a finite number"),
        ('a,b\n1,x\n2,"y\n3,z\n4,z\n', "line 3: a quote is not closed"),
        ('a,b\n1,x\n2,"y', "line 3: a quote is not closed"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "line 2: a quote is not closed"),
        ('a,b,c\n1,",x\n2,y,y\n3,",z\n', "line 2: a quote is not closed"),
        pytest.param('a,b\n1,"x\n' + "2,y\n" * 50_000, "line 2: a quote is not", id="long"),
    ],
)
def test_table_numbers_ambiguous_or_malformed_input_raises(text, message, parse_table):
    with pytest.raises(ValueError, match=message):
        parse_table(text).get_numbers("a")


def test_read_table_valid_quotes_are_parsed(parse_table):
    text = 'a,b\n1,"two\nlines, here"\n2,17" rims\n3,"Big" truck\n'
    assert parse_table(text).get_cells("b") == ["two\nlines, here", '17" rims', "Big truck"]


@pytest.mark.parametrize("names", [["a", "b"], [0, 1]])
@pytest.mark.parametrize("index", [None, ["p", "q", "r"]])
@pytest.mark.parametrize("title", ["", "y\n\n", "Label,y\n"])
def test_read_table_data_row_with_column_name_is_not_header(names, index, title, parse_table):
    frame = pd.DataFrame(np.eye(3, 2), index, names).assign(y=["n", "y", "y"])
    assert parse_table(title + frame.to_csv(), "y").get_cells("y") == ["n", "y", "y"]


def test_table_column_lookup_cost_is_linear_in_column_count(parse_table, monkeypatch):
    calls, normalize_name = [], _tables._normalize_name
    monkeypatch.setattr(
        _tables, "_normalize_name", lambda name: calls.append(name) or normalize_name(name)
    )
    names = [f"a column with a long name {i}" for i in range(10_000)]
    wide_table = parse_table(
        "\n".join([",".join(names), *[",".join(["1.5"] * 10_000)] * 3]), *names
    )
    assert sum(wide_table.get_numbers(name).sum() for name in names) == 45_000
    assert len(calls) < 20 * len(names)


@pytest.mark.parametrize(
    "text",
    [
        "length_mm;width_mm;height_mm\n12.000;2.500;3.800\n",
        "length_mm,width_mm,height_mm\n12.000,2.500,3.800\n",
        "length_mm;width_mm;height_mm\n12,000;2,500;3,800\n",
        "length;width;height\n12.000;2.500;3.800\n",
        "length;width;height\n12,000;2,500;3,800\n",
    ],
)
def test_read_sizes_ambiguous_separator_is_resolved_by_valid_range(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert_allclose(read_sizes(tmp_path / "t.csv", [], "utf-8")[1], [[12, 2.5, 3.8]])


@pytest.mark.parametrize("row", ["4,2;1,8;1.450", "0,012;0,0025;0,0038"])
def test_classify_implausible_size_is_rejected(row, run_plates_cli):
    Path("t.csv").write_text(f"length;width;height\n{row}\n")
    assert "which no vehicle is" in run_plates_cli(*CLASSIFY_ARGUMENTS, expected_status=1).err


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
def test_classify_output_preserves_input_text_and_dialect(encoding, run_plates_cli):
    lines = [
        "length;width;height;Status;drift;note",
        '4,2;1,8;1,5;已付;-0,35;"007"',
        '12; 2,5;3,8;-;+86 (10) 1234;"two\nlines"',
    ]
    byte_order_mark = "\ufeff" * (encoding == "utf-8")
    Path("t.csv").write_bytes((byte_order_mark + "\r\n".join(lines)).encode(encoding))
    run_plates_cli(*CLASSIFY_ARGUMENTS, "--encoding", encoding, "-o", "out.csv")
    header, car, truck, end = Path("out.csv").read_bytes().decode(encoding).split("\r\n")
    assert (header, end) == (f"{byte_order_mark}{lines[0]};size_class;status_2;claims", "")
    assert car.startswith(f"{lines[1]};small;")
    assert truck.startswith(f"{lines[2]};large;")


@pytest.mark.parametrize("cell", ["=1+1", "@SUM(A1)", "-2+3+cmd|x!A0", "+HYPERLINK (A1)"])
def test_classify_formula_cell_is_escaped(cell, run_plates_cli):
    Path("t.csv").write_text(f"note,length,width,height\n{cell},4.2,1.8,1.5\n")
    assert (
        run_plates_cli(*CLASSIFY_ARGUMENTS)
        .out.splitlines()[1]
        .startswith(f"'{cell},4.2,1.8,1.5,small,")
    )


@given(st.lists(st.text('ab "\n,;', min_size=1).map(lambda text: f"x{text}x"), min_size=1))
def test_read_table_csv_writer_output_round_trips(tmp_path_factory, notes):
    path, text = tmp_path_factory.getbasetemp() / "notes.csv", io.StringIO()
    csv.writer(text).writerows([["n", "a", *"cdefgh"], *([1, note, *"123456"] for note in notes)])
    path.write_bytes(text.getvalue().encode())
    assert read_table(path, ["n", "a"]).get_cells("a") == notes


CELLS = st.sampled_from(["950", "1.450", "1,450", "0,5", "0.5", "1.234.567", "1 450", "x", ""])


@given(rows=st.lists(st.tuples(CELLS, CELLS), max_size=4), separator=st.sampled_from(";\t"))
def test_read_table_in_chunks_numbers_match_read_table(rows, separator, tmp_path_factory):
    def read_numbers(read_chunks):
        try:
            return [number for chunk in read_chunks() for number in chunk.get_numbers("a")]
        except ValueError:
            return "rejected"

    path = tmp_path_factory.getbasetemp() / "chunks.csv"
    path.write_text("".join(f"{a}{separator}{b}\n" for a, b in [("a", "b"), *rows]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tables, "CELLS_PER_CHUNK", 0)
        actual = read_numbers(lambda: read_table_in_chunks(path, ["a"], "utf-8"))
    assert actual == read_numbers(lambda: [read_table(path, ["a"])])
