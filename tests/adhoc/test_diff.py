import json

import pytest
from records import record
from samples import LOSSES, sample, written

from samestep.cli import main
from samestep.common.errors import EXIT_INCONCLUSIVE

EXACT = [6 - step / 7 for step in range(1, 9)]
LONG = [f"{9 - step / 7:.4f}" for step in range(1, 31)]


@pytest.fixture
def diff(tmp_path, capsys):
    def diff(*arguments):
        """An argument with a line end is a log's content."""
        words = [
            str(written(tmp_path, each, f"{i}.log")) if "\n" in each else each
            for i, each in enumerate(arguments)
        ]
        code = main(["diff", *words, "--json"])
        return code, json.loads(capsys.readouterr().out, parse_constant=int)

    return diff


def changed(step, loss, name="llmc"):
    return sample(name, [*LOSSES[: step - 1], loss, *LOSSES[step:]])


@pytest.mark.parametrize(
    ("candidate", "flags", "code", "reason", "step"),
    [
        (sample("megatron"), [], 0, "as_printed", None),
        (sample("csv", EXACT), [], 0, "as_printed", None),
        (sample("timm", [f"{loss:.2f}" for loss in EXACT]), [], 0, "as_printed", None),
        (sample("nanogpt", steps=range(8)), [], 0, "as_printed", None),
        (sample("llmc", ["9.9", "9.8", *LOSSES], [1, 2, *range(1, 9)]), [], 0, "as_printed", None),
        (sample("llmc", LOSSES[1::2], [2, 4, 6, 8]), [], 0, "as_printed", None),
        (changed(3, "5.5715"), [], 1, "losses_differ", 3),
        (changed(3, "5.5715"), ["--tolerance", "1e-4"], 0, "within_tolerance", None),
        (changed(3, "5.5730"), ["--tolerance", "1e-4"], 1, "losses_differ", 3),
        (changed(3, "5.5730"), ["--steps", "4:"], 0, "as_printed", None),
        (changed(5, "nan"), ["--tolerance", "0.9"], 1, "losses_differ", 5),
        (sample("llmc", LOSSES[:7]), [], 3, "steps_missing", None),
        (sample("llmc", [*LOSSES, "1.0000"]), [], 3, "steps_missing", None),
        (sample("llmc", LOSSES[:3] + LOSSES[4:], [1, 2, 3, 5, 6, 7, 8]), [], 3, "steps_missing", None),
        (sample("llmc", ["nan", "nan", *LOSSES[2:]]), [], 3, "steps_missing", None),
        (sample("llmc", LOSSES[:1]), [], 3, "too_short", None),
        (sample("llmc", [LOSSES[0], LOSSES[4]], [1, 5]), [], 3, "steps_missing", None),
        (sample("llmc", [*LOSSES, "nan"]), [], 1, "not_finite", None),
        (sample("nanogpt", steps=range(8)), ["--steps", "3:6"], 0, "as_printed", None),
        (sample("torchtitan", ["-1.0000"] * 8), [], 3, "too_short", None),
        (sample("csv") + ",5.3,\n", [], 0, "as_printed", None),
        (sample("llmc", LOSSES[::-1] + LOSSES, [*range(1, 9)] * 2), [], 3, "steps_missing", None),
        ("[titan] out of memory\n", [], 3, "too_short", None),
        ("epoch,loss\n1,5.8571\n2,5.7143\n", [], 3, "steps_missing", None),
    ],
)
def test_verdicts(diff, candidate, flags, code, reason, step):
    returned, printed = diff(sample("llmc"), candidate, *flags)
    assert (returned, printed["numerics"]["reason"], printed["numerics"]["step"]) == (code, reason, step)


def test_a_reference_that_is_not_finite_passes_nothing(diff):
    assert diff(changed(5, "nan"), changed(5, "nan"))[1]["numerics"]["reason"] == "not_finite"


def test_records_that_share_an_epoch_are_all_compared(diff):
    def printed(losses):
        return "".join(f"{{'loss': {loss}, 'epoch': {i / 300:.2f}}}\n" for i, loss in enumerate(losses))

    state = json.dumps(
        {"log_history": [{"loss": float(x), "epoch": i / 300, "step": i} for i, x in enumerate(LONG)]}
    )
    assert diff(state + "\n", printed(LONG))[1]["candidates"][0]["compared"] == 30
    assert diff(printed(LONG), printed([*LONG[:5], "1.0", *LONG[6:]]))[0] == 1


def test_the_rank_that_has_the_loss_is_the_one_compared(diff):
    first_stage = sample("torchtitan", ["-1.0000"] * 8)
    assert diff(*(first_stage + changed(2, x, "torchtitan").replace("rank0", "rank4") for x in "12"))[0] == 1


def test_a_float32_prints_in_two_ways(diff):
    assert (
        diff(
            sample("csv", ["9.636907", "0.12345679"]),
            sample("csv", ["9.636906623840332", "0.12345679104328156"]),
        )[0]
        == 0
    )


def test_losses_that_show_too_few_digits_pass_nothing(diff):
    assert diff(sample("llmc", [1, 1, 1]), sample("llmc", [1.4, 1.2, 0.6]))[0] == 3


def test_a_band_from_repeated_runs_and_a_third_log(diff, tmp_path):
    def off(by):
        return sample("llmc", [f"{float(loss) + by:.4f}" for loss in LONG])

    plot = tmp_path / "plot.svg"
    code, printed = diff(off(0), off(0.03), off(0.05), "--repeat", off(0.01), "--plot", str(plot))
    assert (code, printed["rule"]) == (1, "band")
    assert [each["numerics"]["verdict"] for each in printed["candidates"]] == ["equivalent", "diverged"]
    assert printed["numerics"]["details"][1] == "Judged by the band of 2 reference runs."
    assert ">step 1<" in plot.read_text()
    assert diff(off(0), off(0.03), "--repeat", off(1))[1]["numerics"]["reason"] == "too_noisy"


def test_a_recorded_run_against_a_log(tmp_path, capsys):
    record(EXACT).write(tmp_path / "record.json")
    log = written(tmp_path, sample("nanogpt", LOSSES[:6]))
    assert main(["diff", str(tmp_path / "record.json"), str(log)]) == 3
    assert capsys.readouterr().out.splitlines() == [
        f"INCONCLUSIVE  {log} agrees with the reference in 6 losses, but steps are missing",
        "      Judged by the printed digits. "
        "A tolerance, or repeated reference runs, would allow for rounding.",
        "      It lacks 2 of the losses, from step 7 to step 8.",
        "      To judge only the steps that both have, give --steps 1:6, or `steps` in a suite.",
    ]
    assert main(["diff", str(tmp_path / "record.json"), str(log), "--steps", "1:6"]) == 0


@pytest.mark.parametrize(
    ("change", "flags", "code", "reason"),
    [
        ({}, [], 0, "as_printed"),
        ({"weights": "other"}, [], 1, "weights_differ"),
        ({"buffers": ["other"]}, [], 1, "buffers_differ"),
        ({"weights": "other"}, ["--steps", ":2"], 0, "as_printed"),
        ({"weights": "other"}, ["--tolerance", "0.1"], 0, "as_printed"),
        ({"status": "nonfinite", "cause": "the weights are not finite"}, [], 1, "run_failed"),
        (
            {"status": "nonfinite", "cause": "the weights are not finite"},
            ["--tolerance", "0.1"],
            1,
            "run_failed",
        ),
        ({"status": "crashed"}, [], 3, "run_failed"),
    ],
)
def test_a_stored_record_is_judged_by_its_end_too(diff, change, flags, code, reason):
    found, result = diff(*(each.model_dump_json() + "\n" for each in (record(), record(**change))), *flags)
    assert (found, result["numerics"]["reason"]) == (code, reason)


def table(names, change=lambda name, row, value: value):
    """A loss is the same wherever its column stands."""
    rows = [
        [change(name, i, i if name == "epoch" else f"{len(name) - i / 8:.3f}") for name in names]
        for i in range(6)
    ]
    return "".join(",".join(map(str, row)) + "\n" for row in [names, *rows])


NAMES = ["epoch", "box_loss", "class_loss", "val/box_loss"]


@pytest.mark.parametrize("name", NAMES[1:])
def test_every_loss_that_both_logs_have_is_compared(diff, name):
    other = table(NAMES[::-1], lambda own, row, value: "99.000" if (own, row) == (name, 3) else value)
    code, printed = diff(table(NAMES), other)
    assert (code, printed["numerics"]["summary"]) == (1, f"diverged from the reference at epoch 3, in {name}")
    assert diff(table(NAMES), other, "--loss", "box_loss")[0] == (name == "box_loss")


def test_losses_are_paired_by_name(diff, tmp_path, capsys):
    assert diff(table(NAMES), table(NAMES[::-1]))[0] == 0
    holed = table(NAMES, lambda name, row, value: "" if (name, row) == ("box_loss", 0) else value)
    assert diff(table(NAMES), holed)[1]["numerics"]["reason"] == "steps_missing"
    paths = [written(tmp_path, table(names), names[1]) for names in (NAMES, ["epoch", "a_loss", "b_loss"])]
    assert main(["diff", *map(str, paths)]) == 2
    assert "no loss of one name" in capsys.readouterr().err


def test_the_runs_of_one_export(diff):
    names = [f"{run} - train/loss{end}" for run in ("old", "new", "val-bug") for end in ("", "__MIN")]
    rows = [[i, x, x, x, x, x if i != 2 else 9.5, x] for i, x in enumerate(LOSSES)]
    export = "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in [["Step", *names], *rows])
    code, printed = diff(export)
    assert (code, [each["numerics"]["verdict"] for each in printed["candidates"]]) == (
        1,
        ["identical", "diverged"],
    )
    assert diff(export, "--run", "new", "--run", "old")[0] == 0


def test_a_validation_loss_that_shares_no_step_is_no_pass(tmp_path, capsys):
    for name, validated, loss in (("old.csv", 10, 1.0), ("new.csv", 15, 9.0)):
        rows = [f"{step},{2 / step:.6f},{loss if step == validated else ''}" for step in range(1, 31)]
        (tmp_path / name).write_text("\n".join(["step,loss,val_loss", *rows]))
    assert main(["diff", str(tmp_path / "old.csv"), str(tmp_path / "new.csv")]) == EXIT_INCONCLUSIVE
    assert "shares no step" in capsys.readouterr().out


def run_of(**columns):
    """A CSV of 30 steps. Each further column is a function of the step, and None leaves a cell empty."""
    columns = {"step": lambda step: step, "loss": lambda step: f"{2 / step:.6f}"} | columns
    rows = [[column(step) or "" for column in columns.values()] for step in range(1, 31)]
    return "".join(",".join(map(str, row)) + "\n" for row in [columns, *rows])


def every(interval, until=30):
    return lambda step: f"{3 / step:.6f}" if step % interval == 0 and step <= until else None


def times(factor):
    return lambda step: f"{factor * 5 / step:.6f}"


VALIDATED = run_of(val_loss=every(5))


@pytest.mark.parametrize(
    ("old", "new", "reason", "summary"),
    [
        (VALIDATED, run_of(), "loss_unjudged", "lacks val_loss, which the reference has"),
        (run_of(), VALIDATED, "loss_unjudged", "has val_loss, which the reference lacks"),
        (run_of(aux_loss=times(1)), run_of(), "loss_unjudged", "lacks aux_loss, which the reference has"),
        (
            run_of(ce=times(1)),
            run_of(ce=times(2)),
            "loss_unjudged",
            "differs from the reference in ce, which may or may not be a loss",
        ),
        (
            VALIDATED,
            run_of(val_loss=every(5, until=5)),
            "steps_missing",
            "agrees with the reference in 1 loss, but steps are missing, in val_loss",
        ),
        (
            run_of(val_loss=every(3)),
            run_of(val_loss=every(6)),
            "steps_missing",
            "agrees with the reference in 5 losses, but steps are missing, in val_loss",
        ),
        (
            run_of(aux_loss=lambda step: 1),
            run_of(aux_loss=lambda step: 1.4),
            "too_noisy",
            "cannot be told from the reference: a tenth of the loss would not show, in aux_loss",
        ),
    ],
    ids=range(7),
)
def test_a_loss_that_was_not_judged_is_no_pass_until_one_is_chosen(diff, old, new, reason, summary):
    code, printed = diff(old, new)
    check = printed["numerics"]
    assert (code, check["outcome"], check["reason"], check["summary"]) == (3, "inconclusive", reason, summary)
    assert check["details"][-2:] == [
        "The logs agree in loss.",
        "To judge only loss, give --loss loss, or `log_loss` in a suite.",
    ]
    code, printed = diff(old, new, "--loss", "loss")
    assert (code, printed["numerics"]["details"]) == (0, [])


@pytest.mark.parametrize(
    ("old", "new", "flags", "details"),
    [
        (run_of(val_loss=every(30)), run_of(val_loss=every(30)), [], ["The logs agree in loss, val_loss."]),
        (VALIDATED, run_of(), ["--steps", ":4"], []),
        (run_of(), run_of(lr=times(1)), [], []),
        (run_of(), "".join(run_of().splitlines(keepends=True)[::2]), [], []),
        (run_of(grad_norm=times(1)), run_of(grad_norm=times(1.01)), ["--tolerance", "1e-3"], []),
    ],
    ids=range(5),
)
def test_a_pass_has_no_caveat(diff, old, new, flags, details):
    code, printed = diff(old, new, *flags)
    assert (code, printed["numerics"]["details"]) == (0, details)


def test_a_missing_loss_does_not_hide_a_divergence(diff):
    code, printed = diff(VALIDATED, run_of(loss=times(1)))
    check = printed["numerics"]
    assert (code, check["details"][-1]) == (1, "It also lacks val_loss, which the reference has.")


def test_a_gradient_norm_counts_where_the_digits_must_agree(diff):
    assert diff(run_of(grad_norm=times(1)), run_of(grad_norm=times(2)))[0] == 3


@pytest.mark.parametrize(("steps", "code"), [(":9", 0), ("11:", 0), ("5:12", 1)])
def test_a_validation_without_steps_belongs_to_the_window_that_it_was_printed_in(diff, steps, code):
    def printed(loss):
        rows = [{"step": step, "loss": round(2 / step, 6)} for step in range(1, 21)]
        rows.insert(10, {"epoch": 1, "val_loss": loss})
        return "".join(json.dumps(row) + "\n" for row in rows)

    assert diff(printed(1.25), printed(9.25), "--steps", steps)[0] == code
