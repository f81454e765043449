"""Each file of the corpus against the manifest's values."""

import math
import statistics

import pytest
from corpus import CORPUS, MANIFEST, needs_corpus

from samestep.adhoc.difference import difference
from samestep.logs.read import read
from samestep.logs.terms import LogOptions
from samestep.logs.throughput import Window, throughput

pytestmark = needs_corpus

# About the file's layout or a set of files, or the claims' business.
NOT_OF_A_READER = {
    "quirks", "n_lines", "values_type", "header", "step_unit", "event_kinds", "trailing_bytes", "result_set",
    "from_logged_speed", "from_timestamps", "columns",
}  # fmt: skip


def values(table, name):
    return table[name].compressed().tolist()


def places(log, like):
    table = log.training
    pairs = list(zip(table["epoch"].tolist(), table["step"].tolist(), strict=True))
    return [list(pair) if isinstance(like, list) else pair[table.has("step")] for pair in pairs]


def median(log, name, scale=1):
    return statistics.median(value for value in values(log.training, name) if not math.isnan(value)) * scale


def top1(log):
    return next(
        found for name in ("top1", "eval_top1", "test_acc1") if (found := values(log.validation, name))
    )


def series(table, name):
    steps, losses = table.take(~table[name].mask)["step"].tolist(), values(table, name)
    ends = {"first_step": steps[0], "last_step": steps[-1], "first_loss": losses[0], "last_loss": losses[-1]}
    bad = sum(not math.isfinite(loss) for loss in losses)
    return {"n_records": len(steps), "n_distinct_steps": len(set(steps)), "n_nonfinite_loss": bad, **ends}


def scalars(table, tag):
    steps, found = values(table, "step"), values(table, tag)
    return {"n": len(found), "first": [steps[0], found[0]], "last": [steps[-1], found[-1]]}


def gaps(log, path, other):
    [(_, drawn)] = difference([read(path.parent / other)], [log], Window(), None, None)[1]
    absolute = abs(drawn.aligned.actual - drawn.aligned.expected)
    relative = absolute / abs(drawn.aligned.expected)
    return {
        "file": other,
        "common_steps": len(absolute),
        "max_abs_diff": max(absolute),
        "max_rel_diff": max(relative),
    }


def found_values(log, path, expected):
    train, val, like = log.training, log.validation, expected.get("first_step")
    losses = values(train, "loss")
    devices = math.prod(map(int, path.parent.name[:-1].split("n"))) if log.format == "tensorflow" else 0
    return {
        "n_records": lambda: len(train),
        "n_train_lines": lambda: len(train),
        "n_distinct_steps": lambda: len(set(map(str, places(log, like)))),
        "first_step": lambda: places(log, like)[0],
        "last_step": lambda: places(log, like)[-1],
        **dict.fromkeys(["first_loss", "first_train_loss"], lambda: losses[0] if losses else None),
        **dict.fromkeys(["last_loss", "last_train_loss"], lambda: losses[-1] if losses else None),
        "n_train_loss": lambda: len(losses),
        "n_nonfinite_loss": lambda: sum(not math.isfinite(loss) for loss in losses),
        "first_nan_step": lambda: train["step"][[*map(math.isnan, losses)].index(True)],
        "n_step_rewinds": lambda: sum(
            "a restart" in warning or "the step before it" in warning for warning in log.warnings
        ),
        "loss_key": lambda: log.loss_name,
        **dict.fromkeys(["n_val", "n_val_lines"], lambda: len(val)),
        "n_evals": lambda: len(values(val, "eval_loss")) if log.format == "hf-trainer-state" else len(val),
        "first_val_loss": lambda: values(val, "loss")[0],
        **dict.fromkeys(["final_val_loss", "last_val_loss"], lambda: values(val, "loss")[-1]),
        "last_eval_loss": lambda: [None, *values(val, "eval_loss")][-1],
        "last_eval_accuracy": lambda: values(val, "eval_accuracy")[-1],
        "best_top1": lambda: max(top1(log)),
        "last_top1": lambda: top1(log)[-1],
        "final_loss": lambda: log.summary.get("final_loss") or round(log.summary["loss"], 4),
        "summary": lambda: part_of(log.summary, expected["summary"]),
        "summaries": lambda: part_of(log.summary, expected["summaries"]),
        "summary_total_ips": lambda: log.summary["train.total_ips"],
        "n_events": lambda: log.summary.get("events") or len(train) * len(expected["scalars"]) + 1,
        "n_unparsable": lambda: log.unparsed,
        **dict.fromkeys(
            ["median_total_ips", "median_tokens_per_s", "median_tps"], lambda: median(log, "throughput")
        ),
        **dict.fromkeys(["median_time_s", "median_iteration_time_s"], lambda: median(log, "step_time")),
        **dict.fromkeys(
            ["median_time_ms", "median_iteration_ms", "median_train_time_delta_ms"],
            lambda: median(log, "step_time", 1000),
        ),
        "final_train_time_ms": lambda: values(val, "train_time")[-1],
        "final_step_avg_ms": lambda: values(val, "step_avg")[-1],
        "examples_per_s": lambda: values(train, "throughput"),
        "speed_mean_of_logged": lambda: round(statistics.fmean(values(train, "throughput")[1:]), 2),
        "speed_from_timestamps": lambda: round(throughput(train, devices * 128).samples_per_second, 2),
        "last_tps": lambda: values(train, "tps")[-1],
        "last_mfu": lambda: f"{values(train, 'mfu')[-1]:.2f}%" if train.has("mfu") else "N/A",
        "max_memory_gib": lambda: max(values(train, "memory")),
        "metrics": lambda: [name for name in expected["metrics"] if train.has(name) or name in log.summary],
        "series": lambda: {
            name: series(train if train.has(name) else val, name) for name in expected["series"]
        },
        "scalars": lambda: {tag: scalars(train, tag) for tag in expected["scalars"]},
        "versus": lambda: gaps(log, path, expected["versus"]["file"]),
        "max_abs_diff_vs_cuda": lambda: gaps(log, path, "llama3_cuda.txt")["max_abs_diff"],
        **dict.fromkeys(["n_rows", "n_cases"], lambda: len(log.rows) or len(train) + len(val)),
        "throughput": lambda: [next(row[name] for name in row if "hroughput" in name) for row in log.rows],
        "n_failed_marks": lambda: sum([*row.values()].count("fail") for row in log.rows),
    }


def part_of(summary, like):
    return (
        [part_of(summary, each) for each in like] if isinstance(like, list) else {k: summary[k] for k in like}
    )


def close(found, expected):
    if isinstance(expected, dict):
        return found.keys() == expected.keys() and all(close(found[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(close, found, expected))
    if isinstance(expected, str) or expected is None:
        return str(found) == str(expected)
    # The manifest rounds some medians.
    return found == pytest.approx(expected, rel=1e-9) or round(found, 6) == expected


@pytest.mark.parametrize(
    "entry", [each for each in MANIFEST if each["path"][-1] != "/"], ids=lambda each: each["path"]
)
def test_a_file_gives_the_expected_values(entry):
    path, expected = CORPUS / entry["path"], entry["expected"]
    log = read(path)
    ways = found_values(log, path, expected)
    found = {
        key: ways[key]() if key in ways else log.summary.get(key) for key in expected.keys() - NOT_OF_A_READER
    }
    assert {
        key: (value, expected[key]) for key, value in found.items() if not close(value, expected[key])
    } == {}
    assert log.unparsed == 0, log.warnings
    assert len(log.training) or log.rows or log.summary or "no training records" in log.warnings[-1]


def test_another_column_can_be_the_loss():
    path = CORPUS / "lightning-csv/gan/metrics.csv"
    assert "--loss chooses another: train_gen_loss" in read(path).warnings[0]
    assert read(path, LogOptions(loss="train_gen_loss")).training["loss"][0] == -0.1847998946905136
