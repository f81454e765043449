import json
from datetime import datetime, timedelta

import pytest
from corpus import CORPUS, needs_corpus
from samples import written

from samestep.cli import main

# Oneflow-Inc/DLPerf, BERT at batch 96 in fp16: each run's speed, then average, median and speedup.
BERT = {
    "1n1g": ([462.35, 462.35, 466.94, 462.14, 463.85], 463.53, 462.35, 1.0),
    "1n4g": ([1734.78, 1723.52, 1731.19, 1726.71, 1727.93], 1728.83, 1727.93, 3.74),
    "1n8g": ([3260.58, 3287.12, 3260.74, 3310.51, 3339.15], 3291.62, 3287.12, 7.11),
    "2n8g": ([5426.07, 5410.84, 5448.97, 5439.94, 5366.7], 5418.5, 5426.07, 11.74),
    "4n8g": ([10552.87, 10414.77, 10324.68, 10349.12, 10273.14], 10382.92, 10349.12, 22.38),
}


def write(folder, case, speed, name="bert_b96_fp16_1", steps=130):
    """Steps outside the window of -wb 20 -tb 120 are slow, so that another window would show."""
    nodes, devices = map(int, case[:-1].split("n"))
    seconds, lines = 0.0, []
    for step in range(1, steps + 1):
        seconds += nodes * devices * 96 / speed if 25 < step <= 125 else 7
        time = datetime(2026, 1, 1, 23, 57) + timedelta(seconds=seconds)
        lines.append(
            f"DLL {time:%F %T.%f} - Training Epoch: 0 Training Iteration: {step}  average_loss : 9.5 \n"
        )
    written(folder / "logs" / case, "".join(lines), f"{name}.log")


@pytest.fixture
def table(tmp_path):
    def table(code=0):
        flags = ["-ld", f"{tmp_path}/logs/", "-od", str(tmp_path), "-tb", "120", "-bz", "1"]
        assert main(["compat", "dlperf", *flags]) == code
        return json.loads((tmp_path / "logs_result.json").read_text())

    return table


def test_the_published_table_from_a_folder_with_a_trailing_slash(tmp_path, table):
    for case, (speeds, *_) in BERT.items():
        for run, speed in enumerate(speeds, 1):
            write(tmp_path, case, speed, f"bert_b96_fp16_{run}")
    assert table()["bert"] == {
        case: {
            "average_speed": average,
            "median_speed": median,
            "batch_size_per_device": 96,
            "speedup": speedup,
        }
        for case, (_, average, median, speedup) in BERT.items()
    }


def test_ten_nodes_and_an_underscore_in_the_models_name(tmp_path, table):
    write(tmp_path, "1n1g", 100, "bert_base_b96_fp16_1")
    write(tmp_path, "12n8g", 9000, "bert_base_b96_fp16_1")
    assert table()["bert_base"]["12n8g"]["speedup"] == 90


def test_a_short_log_is_left_out_and_named(tmp_path, table, capsys):
    write(tmp_path, "1n1g", 100)
    write(tmp_path, "1n1g", 100, "bert_b96_fp16_2", steps=124)
    assert table(code=3)["bert"]["1n1g"]["average_speed"] == 100
    assert "bert_b96_fp16_2.log: has 119 timed lines" in capsys.readouterr().err


def test_a_restart_within_the_window_is_no_speed(tmp_path, table):
    for run in (1, 2):
        write(tmp_path, "1n1g", 100, f"bert_b96_fp16_{run}")
    log = tmp_path / "logs/1n1g/bert_b96_fp16_2.log"
    log.write_text("".join(log.read_text().splitlines(True)[:60]).replace("2026", "2025") + log.read_text())
    assert table(code=3)["bert"]["1n1g"]["average_speed"] == 100


def test_precisions_and_batch_sizes_stay_apart(tmp_path, table):
    for name, speed in [("b96_fp16", 200), ("b96_fp32", 100), ("b48_fp32", 100)]:
        write(tmp_path, "1n1g", speed, f"bert_{name}_1")
    medians = {name: cases["1n1g"]["median_speed"] for name, cases in table().items()}
    assert medians == {"bert_b96_fp16": 200, "bert_b96_fp32": 100, "bert_b48_fp32": 50}


def test_without_one_device_there_is_no_speedup(tmp_path, table):
    write(tmp_path, "1n4g", 400)
    assert table(code=3)["bert"]["1n4g"]["speedup"] is None


@needs_corpus
def test_logs_with_a_line_every_hundred_steps_give_their_published_json(tmp_path):
    folder = CORPUS / "dlperf/tf2-resnet50"
    assert main(["compat", "dlperf", "-ld", str(folder), "-od", str(tmp_path), "-wb", "1", "-tb", "6"]) == 0
    files = (tmp_path / "tf2-resnet50_result.json", folder / "published_resnet50_result.json")
    ours, theirs = ([*json.loads(file.read_text()).values()] for file in files)
    assert ours == theirs
