"""`samestep compat inference`, with a test for each fault of the original."""

import pytest
from corpus import CORPUS, needs_corpus
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from samestep.cli import main
from samestep.report.inference_tables import MAIN, Setting, add

HEADER = "warmup_latency,average_latency,max_latency,min_latency,throughput,gpu_util,torch_load_time,"
HEADER += "m_compile_time,batch_size,compile"
ROWS = ["1,0.1,9,0,100,50,1,,8,False", "3,0.3,9,0,200,70,1,,8,False"]
FIGURES = "| 2.000 +/- 1.414 | 0.200 +/- 0.141 | 150.000 +/- 70.711 | 60.000 +/- 14.142 |\n"


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").mkdir()
    return tmp_path / "results"


def process(results, name, rows=ROWS, header=HEADER, file="output_8_false.csv", code=0):
    (results / file).write_text("\n".join([header, *rows]))
    assert main(["compat", "inference", "--csv", file, "--name", name]) == code
    return code or (results / file).with_suffix(".md").read_bytes().decode()


def test_a_new_table(results):
    assert process(results, "two_workers") == (
        "## Batch Size 8 Compile false\n\n"
        "| Experiment | Warmup_latency (s) | Average_latency (s) | Throughput (samples/sec) |"
        " GPU Utilization (%) |\n"
        f"| {'-' * 10} | {'-' * 18} | {'-' * 19} | {'-' * 24} | {'-' * 19} |\n"
        f"| two_workers {FIGURES}"
    )


@needs_corpus
@pytest.mark.parametrize(("batch", "compiled"), [(128, "false"), (1, "true"), (256, "true")])
def test_the_originals_tables_are_extended_in_place(results, batch, compiled):
    stem, rows = f"output_{batch}_{compiled}", [row.replace("8,False", f"{batch},{compiled}") for row in ROWS]
    original = (CORPUS / f"pytorch-inference-md/experiments/{stem}.md").read_text()
    fresh = process(results, "new", rows, file=f"{stem}.csv")
    assert fresh.splitlines()[:4] == original.splitlines()[:4]
    (results / f"{stem}.md").write_text(original)
    assert process(results, "new", rows, file=f"{stem}.csv") == f"{original}| new {FIGURES}"


def test_a_rerun_replaces_its_own_row_and_leaves_all_else(results):
    process(results, "a", ROWS[:1])
    text = process(results, "b")
    doubled = text + text.splitlines()[4] + "\n\nNotes | of mine\n"
    (results / "output_8_false.md").write_bytes(doubled.replace("\n", "\r\n").encode())
    ending = f"| a {FIGURES}| b {FIGURES}\nNotes | of mine\n"
    assert process(results, "a").endswith(f"- |\n{ending}".replace("\n", "\r\n"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_the_csv_may_be_in_any_unicode_encoding(results, encoding):
    (results / "output_8_false.csv").write_text("\r\n".join([HEADER, *ROWS]), encoding)
    assert main(["compat", "inference", "--csv", "output_8_false.csv", "--name", "a"]) == 0
    assert (results / "output_8_false.md").read_text().endswith(f"| a {FIGURES}")


def test_one_repeat_and_no_gpu_give_neither_nan_nor_zero(results):
    text = process(results, "a", [ROWS[0].replace(",50,", ",n/a,")])
    assert text.endswith("| a | 1.000 +/- n/a | 0.100 +/- n/a | 100.000 +/- n/a | n/a |\n")


def test_percentiles_get_a_table_of_their_own(results):
    process(results, "a", [f"{row},1,2,3" for row in ROWS], f"{HEADER},p50_latency,p95_latency,p99_latency")
    text = (results / "output_8_false.percentiles.md").read_text()
    assert text.endswith("| a | 1.000 +/- 0.000 | 2.000 +/- 0.000 | 3.000 +/- 0.000 |\n")


@given(
    name=st.lists(st.sampled_from([*"|\\`*_<a \n", "<b>"]), max_size=6).map(
        lambda parts: f"a{''.join(parts)}|"
    )
)
def test_any_name_is_one_cell_of_one_row(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("table")
    for _ in range(2):
        [file] = add(folder, Setting(1, True), name, [dict.fromkeys(MAIN, 1.0)])
    tokens = MarkdownIt("commonmark").enable("table").parse((folder / file).read_text())
    cells = ["".join(part.content for part in token.children) for token in tokens if token.type == "inline"]
    assert cells[6:] == [name.replace("\n", "\\n"), *["1.000 +/- n/a"] * 4]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no row"),
        ([ROWS[0], ROWS[1][:9]], "csv:3: has 4 cells"),
        ([ROWS[0].replace("100", "nan")], "csv:2: throughput must be a number"),
        ([ROWS[0].replace(",8,", ",16,")], "one batch size"),
    ],
)
def test_a_bad_csv_changes_nothing(results, capsys, rows, message):
    before = process(results, "a")
    process(results, "a", rows, code=2)
    assert message in capsys.readouterr().err
    assert (results / "output_8_false.md").read_text() == before


def test_a_table_of_other_columns_is_left_alone(results, capsys):
    (results / "output_8_false.md").write_text(text := "| Warmup_latency (s) |\n| - |\n| 1 |\n")
    process(results, "a", code=2)
    assert "has no table with the columns Experiment" in capsys.readouterr().err
    assert (results / "output_8_false.md").read_text() == text
