"""Input files in varied formats, malformed input files and invalid command lines."""

import gzip
from pathlib import Path

import pytest
import scipy.sparse as sp
from cusvm_plates.cli import svm_predict, svm_scale, svm_train
from cusvm_plates.libsvm import text
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

TABLE = "Width,Kind,Height\n1.5,van,2\n1.25,van,2.5\n4,bus,3\n4.5,bus,3.5\n"
TABLE_VARIANTS = {
    "semicolons": TABLE.replace(",", ";").replace(".", ","),
    "case of a class": TABLE.replace("4.5,bus", "4.5,BUS"),
    "tabs": TABLE.replace(",", "\t"),
    "excel": "\ufeffVehicles,,\r\n,,\r\n" + TABLE.replace("\n", "\r\n") + ",,\r\n",
    "spaces": TABLE.replace(",", " , ").replace("Kind", "KIND"),
    "row counter": "".join(f"{i or ''},{line}\n" for i, line in enumerate(TABLE.splitlines())),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_train_table_variants_give_same_model(variant, cusvm_cli):
    for name, content in (("clean", TABLE), ("other", TABLE_VARIANTS[variant])):
        Path(f"{name}.csv").write_bytes(content.encode())
        cusvm_cli(f"train --label kind {name}.csv {name}")
    assert Path("other").read_text() == Path("clean").read_text()
    assert "100% (4/4)" in cusvm_cli("predict other.csv clean out")
    assert Path("out").read_text().split() == ["van", "van", "bus", "bus"]


def test_predict_table_matches_columns_by_name_and_escapes_labels(cusvm_cli):
    Path("a.csv").write_text(TABLE.replace("bus", "=1+1"))
    Path("b.csv").write_text("note,height,width\nx,3,4.2\ny,2,1\n")
    cusvm_cli("train --label Kind a.csv model")
    assert cusvm_cli("predict b.csv model out") == ""
    assert Path("out").read_text().split() == ["'=1+1", "van"]


def test_model_with_table_schema_is_readable_by_libsvm(cusvm_cli, libsvm_cli):
    Path("a.csv").write_text(TABLE.replace("bus", "3").replace("van", "8"))
    Path("rows").write_text("3 1:4 2:3\n8 1:1 2:2\n")
    cusvm_cli("train --label Kind a.csv model")
    assert "100% (2/2)" in libsvm_cli("predict rows model out")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("Kind", "Type").encode(), "no column 'Kind'. Found: Width, Type, Height"),
        (TABLE.replace("4.5", "wide").encode(), "line 5: 'Width' is 'wide'"),
        (TABLE.replace(",bus,3\n", ",,3\n").encode(), "line 4: 'Kind' is empty"),
        (TABLE.replace("1.5", "1,5").encode(), "line 2: 4 cells for 3 columns"),
        (TABLE.replace("van", "货车").encode("gbk"), "--encoding"),
        (b"Width;Kind\n1,5;van\n1.25;bus\n", "line 3: 'Width' is '1.25', but others"),
        (b"", "is empty"),
    ],
)
def test_train_invalid_table_reports_error(content, message, cusvm_cli):
    Path("a.csv").write_bytes(content)
    assert message in cusvm_cli("train --label Kind a.csv", expect_failure=True)


def test_read_data_format_variants_give_same_data():
    Path("clean").write_text("1 1:2 3:4\n-1 2:0.5\n")
    Path("other.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf# a\r\n+1\t1:2  3:+4 # b\r\n\r\n-1.0 2:5e-1")
    )
    (X, y), (other_X, other_y) = map(text.read_data, ("clean", "other.gz"))
    assert_array_equal(other_X.toarray(), X.toarray())
    assert_array_equal(other_y, y)


@pytest.mark.parametrize(
    "line",
    [
        "x 1:2",
        "1 1:",
        "1 2:1 1:1",
        "1 1:1 1:1",
        "1 -1:2",
        "1 1:nan",
        "1 1:1e999",
        "1 3 4:1",
        "1 1: 2:1",
        "1 9999999999:1",
    ],
)
def test_train_invalid_line_reports_line_number_and_keeps_old_model(line, cusvm_cli):
    Path("bad").write_text(f"1 1:1\n\n{line}\n")
    Path("bad.model").write_text("old")
    assert "bad, line 3: expected" in cusvm_cli("train bad", expect_failure=True)
    assert Path("bad.model").read_text() == "old"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train -x 1 two", "unknown option -x"),
        ("train -s 7 two", "-s cannot take '7'"),
        ("train -c -1 two", "-c cannot take '-1'. It must be above 0"),
        ("train absent", "absent"),
        ("train -s 1 -n 0 two", "-n cannot take '0'"),
        ("train -c 2,5 two", "-c cannot take '2,5'"),
        ("train two -c", "-c lacks a value"),
        ("grid -log2c 3,1,1 two", "cannot take '3,1,1'"),
        ("grid -resume two", "two.out"),
        ("grid -out two two", "both read and written"),
        ("grid -out a.png -png a.png two", "the same file"),
        ("predict two.t two two", "both read and written"),
        ("predict two.t two two.t", "both read and written"),
        ("scale -s two two", "both read and written"),
        ("train two two", "both read and written"),
        ("train two absent/model", "directory does not exist"),
        ("predict two two out", "two, line 1"),
        ("scale -l 2 two", "lower limit"),
        ("scale -r two two", "as a range file has"),
    ],
)
def test_command_invalid_arguments_report_error(line, message, cusvm_cli):
    assert message in cusvm_cli(line, expect_failure=True)


def test_predict_truncated_model_is_detected(cusvm_cli):
    cusvm_cli("train many")
    content = Path("many.model").read_bytes()
    last_line = content.rindex(b"\n", 0, -1) + 1
    for length in [
        *range(0, last_line, 197),
        last_line,
        content.rindex(b":"),
        content.rindex(b":") + 1,
    ]:
        Path("partial").write_bytes(content[:length])
        assert "partial" in cusvm_cli("predict many.t partial out", expect_failure=True)


def test_train_rows_without_indices_are_rejected(cusvm_cli):
    Path("dense").write_text("1 0.5 2\n-1 3 4\n")
    assert "expected index:value" in cusvm_cli("train dense", expect_failure=True)


@pytest.mark.parametrize(
    "codes",
    [
        ("007", "7"),
        ("007", "012"),
        ("1_1", "11"),
        ("1e3", "1000"),
        ("1.10", "1.1"),
        ("\u0667", "8"),
    ],
)
def test_predict_numeric_class_codes_keep_spelling(codes, cusvm_cli):
    Path("a.csv").write_text(TABLE.replace("van", codes[0]).replace("bus", codes[1]), "utf-8")
    cusvm_cli("train --label Kind a.csv model")
    assert "100% (4/4)" in cusvm_cli("predict a.csv model out")
    assert Path("out").read_text("utf-8").split() == [codes[0]] * 2 + [codes[1]] * 2


def test_predict_table_with_nan_label_counts_as_error(cusvm_cli):
    table = TABLE.replace("bus", "3").replace("van", "8")
    Path("a.csv").write_text(table)
    Path("b.csv").write_text(table.replace("4,3,", "4,nan,"))
    cusvm_cli("train --label Kind a.csv model")
    assert "(3/4)" in cusvm_cli("predict b.csv model out")


@given(
    arrays(
        float,
        (4, 5),
        elements=st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False),
    )
)
def test_format_rows_round_trips_exactly(values):
    leading_values, matrix = text.parse_rows(
        "", text.format_rows(values[:, :2], sp.csr_array(values)), 2
    )
    assert_array_equal(leading_values, values[:, :2])
    assert_array_equal(text.pad_columns(matrix, 5).toarray(), values)


FUZZ_TOKENS = [
    b"",
    b" ",
    b"\n",
    b":",
    b",",
    b'"',
    b"-",
    b"9",
    b"99999999999",
    b"e300",
    b"nan",
    b"\0",
    b"\xff",
    b"#",
]


@pytest.mark.parametrize("target", ["data", "model", "range", "table.csv"])
def test_commands_fuzzed_files_do_not_crash(target, cusvm_cli, capfd):
    Path("data").write_text("".join(Path("many").read_text().splitlines(True)[:12]))
    Path("table.csv").write_text(TABLE)
    cusvm_cli("train -b 1 data model")
    cusvm_cli("scale -y 0 1 -s range data")
    original = Path(target).read_bytes()
    main, line = {
        "range": (svm_scale.main, "-r range data"),
        "table.csv": (svm_train.main, "--label kind table.csv"),
    }.get(target, (svm_predict.main, "-b 1 data model out"))
    offsets = st.integers(0, min(len(original), 900))

    @settings(max_examples=150)
    @given(
        st.lists(
            st.tuples(offsets, st.integers(0, 4), st.sampled_from(FUZZ_TOKENS)),
            min_size=1,
            max_size=3,
        )
    )
    def check_edits(edits):
        content = bytearray(original)
        for offset, length, token in edits:
            content[offset : offset + length] = token
        Path(target).write_bytes(content)
        status = main(line.split())
        assert status == 0 or capfd.readouterr().err.startswith("cusvm-")

    check_edits()
