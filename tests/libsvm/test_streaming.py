"""cusvm-predict reads its input in chunks, which bounds its memory and does not affect output."""

import gzip
import tracemalloc
from pathlib import Path

import pytest
from cusvm_plates.files import _tables
from cusvm_plates.libsvm import text


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize(("name", "flags"), [("many", "-b 1"), ("values", "-s 3")])
def test_predict_small_chunks_give_same_output(name, flags, ending, cusvm_cli, monkeypatch):
    cusvm_cli(f"train {flags} {name} model")
    lines = Path(f"{name}.t").read_text().splitlines()[:40]
    lines = ["\ufeff0", "# no row", *lines, "", "0 2:1 90:0.5", *lines]
    Path("test.gz").write_bytes(gzip.compress(ending.join(lines).encode()))
    command = f"predict -b {int(name == 'many')} test.gz model out"
    expected = cusvm_cli(command), Path("out").read_text()
    monkeypatch.setattr(text, "CHUNK_BYTES", 7)
    assert (cusvm_cli(command), Path("out").read_text()) == expected

    Path("test.gz").write_bytes(gzip.compress(ending.join([*lines, "1 3:1 2:1"]).encode()))
    assert f"line {len(lines) + 1}:" in cusvm_cli(command, expect_failure=True)
    assert Path("out").read_text() == expected[1]


def test_predict_table_in_small_chunks_gives_same_output(cusvm_cli, monkeypatch):
    rows = [f"{index / 50},{'ab'[index > 25]}" for index in range(50)]
    Path("t.csv").write_text("\n".join(["x,kind", *rows]))
    cusvm_cli("train -c 100 --label kind t.csv model")
    expected = cusvm_cli("predict t.csv model out"), Path("out").read_text()
    monkeypatch.setattr(_tables, "CELLS_PER_CHUNK", 10)
    assert (cusvm_cli("predict t.csv model out"), Path("out").read_text()) == expected
    Path("t.csv").write_text("\n".join(["x,kind", *["0.5,"] * 20]))
    assert cusvm_cli("predict t.csv model out") == ""
    Path("t.csv").write_text("\n".join(["x,kind", *["0.5,"] * 20, *rows]))
    assert "line 2: 'kind' is empty" in cusvm_cli("predict t.csv model out", expect_failure=True)


def test_predict_peak_memory_is_independent_of_file_size(cusvm_cli, monkeypatch):
    cusvm_cli("train two model")
    monkeypatch.setattr(text, "CHUNK_BYTES", 20_000)
    rows = Path("two.t").read_text()

    def measure_peak_bytes(copy_count):
        Path("long").write_text(rows * copy_count)
        tracemalloc.start()
        output = cusvm_cli("predict long model out")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert f"/{150 * copy_count})" in output
        return peak_bytes

    measure_peak_bytes(1)  # a warm-up run imports the modules
    assert measure_peak_bytes(200) - measure_peak_bytes(20) < 20 * len(rows)
