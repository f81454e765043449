"""Reading logs: each format, the ways that people save them, and damage."""

# ruff: noqa: E501

import contextlib
import gzip
import json
import math
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import LINES, LOSSES, sample, written

import samestep
from samestep.cli import main
from samestep.common.errors import UserError
from samestep.logs import dllogger_bulk, source
from samestep.logs.read import read
from samestep.logs.terms import LogOptions

NUMBERS = [float(loss) for loss in LOSSES]
SAVED = {
    "plain": str.encode,
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "truncated-under-its-writer": lambda text: bytes(1001) + text.encode(),
    "cr-unterminated": lambda text: text.replace("\n", "\r")[:-1].encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture(scope="module")
def log_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    return lambda content, **how: read(written(folder, content), LogOptions(**how), "a.log")


def column(log, name, part="training"):
    return getattr(log, part)[name].tolist()


@pytest.mark.parametrize("name", LINES)
def test_each_format_is_found_however_it_was_saved(log_of, name):
    for way, save in SAVED.items():
        log = log_of(save(sample(name)))
        assert (log.format, column(log, "step"), column(log, "loss")) == (name, [*range(1, 9)], NUMBERS), way
        assert set(column(log, "step_time")[1:]) in ({1}, {None})
        assert not log.warnings or way == "cr-unterminated"


@pytest.mark.parametrize(
    "text",
    [
        "Step;Train Loss\r\n1000;0,5\r\n2.000;1,25E-01\r\n",
        "sep=;\nMy run;\n\nSTEP;LOSS;\n1000;0,500;\n2000;0,125;\n",
        'Results, of Monday\n"step","loss"\n"1,000","0.5"\n"2,000",0.125',
        'step,loss\n1000,"0,5"\n2000,"0,125"\n',
        "# made by hand\nstep\tloss\tnote\n1000\t.5\tfirst\n2000\t 0.125 \t\n",
        "step,loss\n1000,0.5\nlr,step,loss\n0.1,2000,0.125\n",
        '[\n {"step": 1000, "loss": 0.5},\n {"step": 2000, "loss": 0.125}\n]',
        "Model,ResNet\nSeed,1\n\nstep,loss,top:1\n1000,0.5\n2000,0.125,3,\n",
        "step   loss\n1000   0.5\n2000   0.125\n",
        "step;loss;lr\n1000;0,5;1.0E-04\n2000;0,125;1.0E-04\n",
        '{"step": 1000, "loss": 0.5, "layer_loss": [1, 2], "best_metric": 1}\n9it/s]{"step": 2000, "loss": 0.125, "timestamp": "10:00"}\n',
        '{"epochs": 2, "history": [{"step": 1000, "loss": 0.5}, {"step": 2000, "loss": 0.125}]}',
        '{"step": {"0": 1000, "1": 2000}, "loss": {"0": 0.5, "1": 0.125}}',
        "step 1000: train loss 0.500000 (took 9.5 ms)\nval loss 3.0\nstep 2000: train loss 0.125000 (took 9.5 ms)\n",
        '{"step": [1000, 2000], "loss": [0.5, 0.125]}',
    ],
)
def test_tables_as_people_save_them(log_of, text):
    log = log_of(text)
    assert (column(log, "step"), column(log, "loss"), log.unparsed) == ([1000, 2000], [0.5, 0.125], 0)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"caf\xe9\n" + text.encode(),
        lambda text: b"caf\xe9 \n" + text.encode(),
        lambda text: f"{text}█".encode()[:-1],
        lambda text: f"{text}█".encode("utf-16")[:-1],
        lambda text: f"训练日志\n{text}".encode("utf-16-le"),
        lambda text: f"✔ ready\n{text}".encode("utf-16-be"),
    ],
)
def test_invalid_bytes_and_other_scripts_cost_no_record(log_of, save):
    log = log_of(save(sample("nanogpt")))
    assert (column(log, "loss"), log.warnings) == (NUMBERS, [])


def test_validation_is_kept_apart_and_a_nan_is_no_gap(log_of):
    log = log_of("step,lr,train_loss,val_loss\n1,0.1,,\n1,,2.5,\n1,,,3.5\n2,0.1,nan,\n3,0.1,,\n")
    assert str(column(log, "loss")) == "[2.5, nan, None]"
    assert (column(log, "lr"), column(log, "loss", "validation")) == ([0.1] * 3, [3.5])
    assert log.warnings == ["The record at line 5 has a loss that is not finite."]


@pytest.mark.parametrize(
    ("text", "steps", "warning"),
    [
        (sample("llmc", ["1.5"] * 4, [1, 1, 2, 2]), [1, 2], "Each of 2 records, from line 2 on, repeats the one before it exactly"),
        (sample("llmc", steps=[1, 1, 2]), [1, 1, 2], "repeats the step before it, with other values"),
        (sample("llmc", steps=[1, 2, 3, 2, 3]), [1, 2, 3, 2, 3], "line 4 goes back to an earlier step: a restart"),
        ("[rank1]: s:1 trl:3\n[rank0]: s:1 trl:2\n[rank0]: s:2 trl:1\n", [1, 2], "Rank 0's were kept, and 1 left out"),
        ("s:1 trl:3.0\ns:2 trl:oops\ns:3 trl:1.0\n", [1, 3], "did not parse: line 2: 's:2 trl:oops'"),
        ("s:1 trl:3.125\ns:2 trl:2.125\ns:3 trl:1.1", [1, 2], "did not parse: line 3"),
        (sample("openmmlab", steps=[1, 2]).replace("12/31 23:59:02", "01/01 00:00:00"), [1, 2], None),
        (sample("llmc") + sample("nanogpt", LOSSES[:3]), [*range(1, 9)], "nanogpt lines too"),
    ],
)  # fmt: skip
def test_oddities_are_resolved_with_a_warning(log_of, text, steps, warning):
    log = log_of(text)
    assert column(log, "step") == steps
    assert [warning in each for each in log.warnings] == ([True] if warning else [])


def test_a_logs_own_figures_are_checked_against_its_timestamps(log_of, tmp_path, capsys):
    line = "2026-01-02 03:04:{0:02},500 iter {0}: loss 2.0, time 500.00ms\n"
    assert "takes 2.00 times as long" in log_of("".join(map(line.format, range(5)))).warnings[0]
    path = written(tmp_path, sample("dllogger-bars"))
    assert main(["read", str(path), "--steps", "2:6", "--samples-per-step", "50"]) == 0
    assert capsys.readouterr().out.endswith(
        "From step 2 to 6, by its timestamps: 4 steps in 4.00 s, 1,000.00 ms a step, 50.00 samples/s.\n\n"
        "Warning: By its records it ran at 100 a second, and by its timestamps at 50.\n"
    )


def test_a_pattern_of_ones_own(log_of):
    text = "batch 1 err=2.5 (10 ms)\nbatch 2 err=1.5 (20 ms)\nbatch 3 co\n"
    with pytest.raises(UserError, match=r"a.log: is in no format .* --pattern"):
        log_of(text)
    log = log_of(text, pattern=r"batch (?P<step>\d+) err=(?P<loss>\S+) \((?P<step_time_ms>\d+)")
    assert (column(log, "loss"), column(log, "step_time"), log.unparsed) == ([2.5, 1.5], [0.01, 0.02], 1)


def test_dlloggers_bulk_reading_gives_what_line_by_line_gives(log_of, monkeypatch):
    lines = [
        LINES["dllogger"].format(s=1, x=f"{i / 7}").replace("Iteration: 1", f"Iteration: {i}")
        for i in range(9000)
    ]
    for i, odd in enumerate(
        ["noise", "[1,0]<stdout>:" + lines[7], lines[8][:70], lines[9].replace("0.1 ", "None ")]
    ):
        lines[3000 + 1500 * i] = odd
    lines[4000] = lines[4000].replace("0.1 ", "1e ")
    quick = log_of("\n".join(lines) + "\n")
    monkeypatch.setattr(dllogger_bulk, "_TRAINING", re.compile("(?!)"))
    slow = log_of("\n".join(lines) + "\n")
    assert (list(quick.training.records()), quick.warnings) == (list(slow.training.records()), slow.warnings)


def test_apex_run_files(tmp_path):
    import torch

    torch.save({"Iteration": [0, 1], "Loss": [2.5, torch.tensor(1.5)], "Speed": [9, 8]}, tmp_path / "run")
    log = read(tmp_path / "run")
    assert (log.format, column(log, "loss"), column(log, "throughput")) == ("apex", [2.5, 1.5], [9, 8])


def test_the_command_prints_strict_json_without_torch_or_pandas(tmp_path):
    code = "import sys; from samestep.cli import main; main(sys.argv[1:]); assert not {'torch', 'pandas'} & {*sys.modules}"
    command = [sys.executable, "-c", code, "read", "/dev/stdin", "--json"]
    printed = json.loads(subprocess.check_output(command, input=b"s:1 trl:nan\n"), parse_constant=int)
    assert printed["format"] == "llmc"
    assert [*printed["records"][0].items()][:4] == [
        ("step", 1),
        ("epoch", None),
        ("loss", "nan"),
        ("step_time", None),
    ]


def test_the_python_function(tmp_path):
    with pytest.warns(UserWarning, match="a restart"):
        table = samestep.read_log(written(tmp_path, sample("nanogpt", steps=[1, 2, 1])))
    assert table[["step", "loss"]].to_dict("list") == {"step": [1, 2, 1], "loss": NUMBERS[:3]}
    assert table.attrs["format"] == "nanogpt"
    with pytest.raises(ValueError, match="is empty"):
        samestep.read_log(written(tmp_path, ""))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "x" * (source.MAX_LINE + (1 << 20)), "line 1 is over the limit of 8 MiB"),
        (lambda: '{"loss": ' + "[" * 101 + "]" * 101 + "}\n", "nested over the limit of 100"),
        (lambda: gzip.compress((b"x" * 1023 + b"\n") * 1024) * 4000, "over 250 times its size"),
        (lambda: gzip.compress(b"s:1 trl:1\n")[:-8] + bytes(8), "damaged gzip"),
        (lambda: '{"log_history": [{"loss": 1}', "is not a whole hf-trainer-state file"),
        (lambda: "Dear all,\nthe run, sadly, failed.\n", "no format"),
    ],
)
def test_what_is_refused(log_of, make, message):
    with pytest.raises(UserError, match=message):
        log_of(make())


@given(st.sampled_from(sorted(LINES)), st.data())
@settings(max_examples=300)
def test_a_log_cut_anywhere_gives_no_wrong_loss(log_of, name, data):
    text = sample(name)
    text = text[: data.draw(st.integers(len(text) // 2, len(text)))]
    log = log_of(text)
    losses = [loss for loss in column(log, "loss") if loss is not None]
    assert losses == NUMBERS[: len(losses)]
    assert len(losses) >= text.count("\n") - (name == "csv")


NOISE = st.one_of(
    st.binary(max_size=8),
    st.sampled_from([*'\n\r"{[|:,#', "nan", "1e999", "9" * 400, "\x1b[3", "-", "0", "null"]).map(str.encode),
)


@given(
    st.sampled_from(sorted(LINES)), st.lists(st.tuples(st.floats(0, 1), NOISE, st.integers(0, 9)), max_size=6)
)
@settings(max_examples=200)
def test_noise_crashes_nothing(tmp_path_factory, name, edits):
    content = sample(name).encode()
    for place, noise, replaced in edits:
        at = math.floor(place * len(content))
        content = content[:at] + noise + content[at + replaced :]
    folder = tmp_path_factory.getbasetemp()
    paths = [str(written(folder, sample(name), "whole")), str(written(folder, content, "noisy"))]
    with contextlib.redirect_stdout(None):
        assert main(["read", paths[1]]) == main(["read", paths[1], "--json"]) in (0, 2)
        assert main(["diff", *paths]) in (0, 1, 2, 3)


def test_a_table_of_results_may_have_the_no_break_spaces_of_a_web_page(log_of):
    table = "| case | latency |\n| --- | --- |\n| a | 1.5 +/- 0.25 |\n"
    copied = table.replace(" ", "\xa0")
    assert log_of(copied.encode()).rows == [{"case": "a", "latency": 1.5, "latency deviation": 0.25}]
