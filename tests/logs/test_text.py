"""The general reader, on shapes of line that no named format has."""

# ruff: noqa: E501

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import LINES, written

from samestep import read_log
from samestep.cli import main
from samestep.common.errors import UserError
from samestep.logs import bulk, source
from samestep.logs.read import read
from samestep.logs.terms import LogOptions
from samestep.logs.throughput import throughput

LOSSES = [3.5, 3.25, 2.75, 2.5, 2.25, 1.75]
EPOCHS, STEPS, OVERALL = [1, 1, 1, 2, 2, 2], [10, 20, 30] * 2, [10, 20, 30, 40, 50, 60]


@pytest.fixture(scope="module")
def log_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    return lambda content, **how: read(written(folder, content), LogOptions(**how), "a.log")


def text_of(line, before="", after=""):
    """Two epochs of three lines. `before` and `after` surround each epoch."""
    return "".join(
        (before * (s == 10) + line + "\n" + after * (s == 30)).format(e=e, s=s, g=g, x=x, t=g // 2, v=x + 1)
        for e, s, g, x in zip(EPOCHS, STEPS, OVERALL, LOSSES, strict=True)
    )


def column(log, name, part="training"):
    table = getattr(log, part)
    return table[name].tolist() if table.has(name) else None


@pytest.mark.parametrize(
    ("line", "epochs", "steps", "seconds"),
    [
        ("Epoch [{e}/2], Step [{s}/30], Loss: {x}", EPOCHS, STEPS, None),
        ("[{e}, {s:5}] loss: {x}", EPOCHS, STEPS, None),
        ("[{e}/2][{s}/30]\tcritic_loss={x}", EPOCHS, STEPS, None),
        ("| epoch {e:3} | {s:4}/ 30 batches | ms/batch 500.0 | loss {x} | ppl 9.5", EPOCHS, STEPS, 0.5),
        ("Epoch {e} | iter {g} step {e} | loss train: {x}, val: n/a | iter time: 500.0 ms", EPOCHS, OVERALL, 0.5),
        ("Step {g} | loss:{x} lr:3e-05 tokens_per_second:1,200.5", None, OVERALL, None),
        ("2026-03-04 05:06:{t:02},250 INFO batch_size=64 global_step={g} loss={x}", None, OVERALL, 0.5),
        ("I0304 05:06:{t:02}.250000 77 fit.py:41] Iteration {g}, loss = {x}", None, OVERALL, 0.5),
        ("[2026/03/04 05:06:{t:02}] iter: {g}, loss: {x}, batch_cost: 5.0 s", None, OVERALL, 0.5),
        ("After {g} steps, the loss is tensor({x}, grad_fn=<Mean>) (2.0 it/s)", None, OVERALL, 0.5),
        ("it {g}; xent: {x}; {t} s elapsed", None, OVERALL, 0.5),
        ("step {g} loss {x} (4.0) time 0.1 (0.5)", None, OVERALL, 0.5),
        ("[rank0]: step {g} loss {x}\n[rank1]: step {g} loss 9.5", None, OVERALL, None),
        ("0: step {g} loss {x}\n1: step {g} loss 9.5", None, OVERALL, None),
        ("[step {g}]\n    train/loss={x}", None, OVERALL, None),
        ("Epoch(fit) [{e}][{s}/30] loss: {x} min_lr: 0.1 time: 0.5 data: 0.1", EPOCHS, STEPS, 0.5),
        ("step {g} loss {x} step time: 500.0000{g} ms", None, OVERALL, 0.5),
        ("step={g} loss={x} step_time=500ms", None, OVERALL, 0.5),
        ("epoch {e} | step {s} | loss {x} | 500.0 ms", EPOCHS, STEPS, 0.5),
        ("epoch: {e} step: {s} loss: {x}", EPOCHS, STEPS, None),
        ("Mean loss at step {g}: {x}", None, OVERALL, None),
        ("Training loss (last batch) at step {g}/60: {x}", None, OVERALL, None),
        ("Cost after iteration {g} is {x}", None, OVERALL, None),
        ("Loss after {g} steps: {x}", None, OVERALL, None),
        ("Loss in epoch {e}, batch {s}: {x}", EPOCHS, STEPS, None),
        ("{e} epoch {s} batch loss {x}", EPOCHS, STEPS, None),
        ("Fold 4 Epoch {e} Batch {s} Loss {x}", EPOCHS, STEPS, None),
        ("acc 0.5 epoch {e} batch {s} loss {x}", EPOCHS, STEPS, None),
        ("12:00:{t:02} step {g} loss {x}", None, OVERALL, 0.5),
        ("step {g} loss {x} time per step: 0.5s", None, OVERALL, 0.5),
        ("step {g} loss {x} time/iter 0.5 sec", None, OVERALL, 0.5),
        ("step {g} loss {x} steps_per_sec 2.0", None, OVERALL, 0.5),
        ("step {g} loss {x} mean_step_sec=0.25", None, OVERALL, None),
        ("step {g} loss {x} time for 10 steps: 5000.0 ms", None, OVERALL, None),
    ],
)  # fmt: skip
def test_shapes(log_of, line, epochs, steps, seconds):
    log = log_of("Namespace(epochs=2, loss_weight=0.5, steps=60)\n" + text_of(line))
    assert (log.format, column(log, "loss")) == ("text", LOSSES)
    assert (column(log, "epoch"), column(log, "step")) == (epochs, steps)
    assert ((measured := throughput(log.training)) and measured.step_time) == pytest.approx(seconds)
    if "\n" not in line:
        pinned = log_of(text_of(line), pattern=shlex.split(log.reading[-1])[-1])
        assert (column(pinned, "loss"), column(pinned, "step")) == (LOSSES, steps)


@pytest.mark.parametrize(
    "after",
    [
        "Epoch {e} done. Average loss: 7.5\nTest set: loss {v}, accuracy 91/100\n",
        "end of epoch {e} | time: 15.0s | valid loss {v}\nval_loss improved from 9.5 to 8.5\n",
        "Test results:\n accuracy 91.5%, mean loss {v}\n",
        "[eval] [5/5] loss={v}\n",
    ],
)
def test_summaries_and_evaluations_are_no_training_records(log_of, after):
    log = log_of(text_of("loss {x} [{s}/30]", "Epoch {e}\n", after))
    assert (column(log, "loss"), column(log, "epoch"), column(log, "step")) == (LOSSES, EPOCHS, STEPS)
    assert column(log, "loss", "validation") == [3.75, 2.75]


@pytest.mark.parametrize(
    "line",
    [
        "step {g} train/val loss: {x}/{v}",
        "step {g} train loss/acc: {x}/0.5, val loss/acc: {v}/0.5",
        "step {g} losses: [{x}, 0.5, {v}]",
        "step {g} loss {x} weighted_loss {v}",
        "step {g} loss {x} min_snr_loss {v}",
        "step {g} loss {x} multiscale_loss {v}",
        "step {g} loss {x} text_to_image_loss {v}",
        "step {g} losses: {{'box': {x}, 'class': {v}}}",
        "step {g} LOSS train {x} valid {v}",
        "Loss at step {g}: {x}\nValidation loss at step {g}: {v}",
    ],
)
@pytest.mark.parametrize("wrong", ["{x}", "nan"])
def test_a_second_loss_is_compared(log_of, tmp_path, line, wrong):
    assert column(log_of(text_of(line)), "loss") == LOSSES
    old, new = (
        str(written(tmp_path, text_of(line.replace("{v}", value)), name))
        for name, value in (("old.log", "{v}"), ("new.log", wrong))
    )
    assert (main(["diff", old, old]), main(["diff", old, new])) == (0, 1)


@pytest.mark.parametrize(
    ("name", "is_named"),
    [("ce", True), ("D", True), ("time_loss", True), ("lr", True), ("dt", False), ("max_mem", False)],
)
def test_another_number_that_differs_is_no_pass(tmp_path, capsys, name, is_named):
    old, new = (
        str(written(tmp_path, text_of(f"step {{g}} loss {{x}} {name} {value}"), file))
        for file, value in (("old.log", "{v}"), ("new.log", "{x}"))
    )
    assert main(["diff", old, old]) == 0
    assert main(["diff", old, new]) == (3 if is_named else 0)
    assert (f"differs from the reference in {name}," in capsys.readouterr().out) == is_named
    assert main(["diff", old, new, "--loss", "loss"]) == 0
    if is_named:
        assert main(["diff", old, new, "--loss", name]) == 1


TUTORIAL = "Epoch [{e}/2], Step [{s}/30], Loss: {x}"


@pytest.mark.parametrize("first_epoch", [0, 1])
def test_steps_count_through_epochs_of_a_known_length(tmp_path, capsys, first_epoch):
    text = text_of(TUTORIAL, after="Validation loss: {v}\n")
    text = text if first_epoch else text.replace("[1/2]", "[0/2]").replace("[2/2]", "[1/2]")
    file = written(tmp_path, text)
    pattern = shlex.split(read(file).reading[-1])[-1]
    for table in (read_log(file), read_log(file, pattern=pattern)):
        assert (list(table["step"]), list(table["step_in_epoch"])) == (OVERALL, STEPS)
    assert list(read_log(file, "validation")["step"]) == [30, 60]
    main(["read", str(file), "--json", "--steps", "30:50"])
    assert [each["step"] for each in json.loads(capsys.readouterr().out)["records"]] == [30, 40, 50]


def test_a_log_that_begins_in_a_later_epoch_keeps_its_steps_and_is_paired_by_them(tmp_path, capsys):
    later = text_of(TUTORIAL).replace("[1/2]", "[3/3]").splitlines(keepends=True)[:3]
    lines = text_of(TUTORIAL).splitlines(keepends=True) + later
    whole, resumed = (written(tmp_path, "".join(lines[at:]), f"{at}.log") for at in (0, 3))
    assert list(read_log(resumed)["step"]) == STEPS
    main(["diff", str(whole), str(resumed), "--json"])
    [found] = json.loads(capsys.readouterr().out)["candidates"]
    assert (found["compared"], found["missing"]) == (6, 3)
    assert found["numerics"]["verdict"] != "diverged"


@pytest.mark.parametrize("line", ["Loss in round {g} -> {x}", "step {g}, loss of client 3: {x}"])
def test_a_counter_is_not_taken_for_the_loss(log_of, line):
    with pytest.raises(UserError, match="be a counter"):
        log_of(text_of(line))


def test_a_loop_with_another_total_is_left_out(log_of):
    log = log_of(text_of("epoch {e} batch {s}/30 loss {x}", after="epoch {e} batch 5/5 loss {v}\n"))
    assert column(log, "loss") == LOSSES
    assert "counts to 5" in log.warnings[0]


def test_keras_gives_each_epochs_finished_bar(log_of):
    after = "\r30/30 ━━━━━━ 2s 50ms/step - loss: {x} - val_loss: {v}\n"
    text = text_of("\b\b\r{s}/30 [===>..] - ETA: 1s - loss: 9.5", "Epoch {e}/2\n", after)
    log = log_of(text + "30/30 [======] - 1s 9ms/step - loss: 8.5\n")
    assert [column(log, name) for name in ("epoch", "loss", "step_time")] == [
        [1, 2],
        [2.75, 1.75],
        [0.05] * 2,
    ]
    assert column(log, "loss", "validation") == [3.75, 2.75]


@pytest.mark.parametrize("counts_first", [True, False])
def test_tqdm_gives_each_step_its_own_loss(log_of, tmp_path, counts_first):
    from tqdm import tqdm

    with (tmp_path / "bar").open("w") as file, tqdm(total=6, file=file, mininterval=0, miniters=1) as bar:
        for loss in LOSSES:
            bar.update(counts_first)
            bar.set_postfix(loss=loss)
            bar.update(not counts_first)
    log = log_of((tmp_path / "bar").read_bytes())
    assert (column(log, "step"), column(log, "loss")) == ([1, 2, 3, 4, 5, 6], LOSSES)


def test_rows_under_column_names(log_of):
    line = "  {e}/2   1.5G   {x}   0.5: 50%|##  | {s}/30 [00:01<00:01, 9.5it/s]"
    log = log_of(text_of(line, "  Epoch   mem   box_loss   cls_loss\n"))
    assert (column(log, "box_loss"), column(log, "cls_loss")) == ([2.75, 1.75], [0.5, 0.5])


@pytest.mark.parametrize(
    "line", ["step {g} loss {x} loss {v}", "[{g}] [{t}] loss {x}", "step {g} loss {x}\niter {t} loss 1{v}"]
)
def test_two_readings_are_both_named(log_of, line):
    with pytest.raises(UserError, match="in two ways") as refused:
        log_of(text_of(line))
    words = shlex.split(str(refused.value))
    first, second = (
        log_of(text_of(line), pattern=words[i + 1]) for i, word in enumerate(words) if word == "--pattern"
    )
    assert len(first.training) == len(second.training) == 6
    assert [column(first, name) for name in ("step", "loss")] != [
        column(second, name) for name in ("step", "loss")
    ]


def test_letter_case_and_a_row_of_totals_change_nothing(log_of):
    assert (
        column(log_of(text_of("step {g} loss {x}").replace("step 10 loss", "STEP 10 Loss")), "loss") == LOSSES
    )
    assert column(log_of("Wall time,Step,Value\n1.5,1,2.5\n2.5,2,1.5\nTotal,3,4\n"), "loss") == [2.5, 1.5]


def test_what_is_not_guessed(log_of):
    with pytest.raises(UserError, match="decimal comma"):
        log_of(text_of("step {g} loss {x}").replace(".", ","))
    log = log_of(text_of("step {g} loss {x} time 5.0s"))
    assert (column(log, "step_time"), "is not used" in log.warnings[0]) == (None, True)


def test_a_running_mean_goes_before_one_steps_time(log_of):
    line = "Train: 0 [{0}/900 (1%)]  Loss: 2.5 (2.5)  Time: 0.100s, 9.00/s  ({1}s, 9.00/s)\n"
    measured = throughput(log_of(line.format(50, 2.0) + line.format(100, 1.25)).training)
    assert (measured.source, measured.step_time) == ("running mean", 0.5)
    sampled = throughput(log_of("iter 0: loss 2.5, time 9ms\niter 50: loss 2.5, time 9ms\n").training)
    assert sampled.basis == "step times, printed for 1 step in 50"


def test_tensorboards_downloads(log_of):
    rows = [[1.7e9 + step / 2, step, loss] for step, loss in zip(OVERALL, LOSSES, strict=True)]
    for text in (
        json.dumps(rows),
        "Wall time,Step,Value\n" + "".join("{},{},{}\n".format(*row) for row in rows),
    ):
        log = log_of(text)
        assert (column(log, "step"), column(log, "loss"), column(log, "step_time")[1:]) == (
            OVERALL,
            LOSSES,
            [0.5] * 5,
        )


@given(
    st.lists(st.floats(-1e4, 1e4) | st.just(float("nan")), min_size=3, max_size=9),
    st.sampled_from(["", "\x1b[1m", "[12:00:00] ", "INFO:root:"]),
    st.sampled_from([": ", "=", " ", " = ", ":"]),
    st.sampled_from([", ", " | ", "\t", " ", " - "]),
    st.sampled_from(["{!r}", "{:.3e}", "{:9.4f}"]),
    st.permutations(["step", "loss", "lr", "top1"]),
)
@settings(max_examples=100)
def test_any_way_to_write_pairs(log_of, losses, prefix, between, separator, style, order):
    rows = [{"step": 5 * i, "loss": style.format(x), "lr": "1e-3", "top1": 7} for i, x in enumerate(losses)]
    log = log_of(
        "".join(
            prefix + separator.join(f"{name}{between}{row[name]}" for name in order) + "\n" for row in rows
        )
    )
    assert column(log, "step") == [row["step"] for row in rows]
    assert str(column(log, "loss")) == str([float(row["loss"]) for row in rows])


@pytest.mark.parametrize("name", [name for name in LINES if name != "dllogger"])
def test_bulk_reading_gives_what_line_by_line_gives(log_of, monkeypatch, name):
    odd = {150: "nan", 200: "-1.0000", 250: "1e-3"}
    lines = [LINES[name].format(s=i % 59 + 1, x=odd.get(i, f"{i / 7:.4f}")) for i in range(400)]
    lines[300], lines[310] = "val loss 3.0", lines[310][:-9]
    text = "step,loss,step_time_ms\n" * (name == "csv") + "\n".join(lines) + "\n"
    quick = log_of(text)
    monkeypatch.setattr(bulk, "FEWEST_LINES", 10**9)
    slow = log_of(text)
    for part in ("training", "validation"):
        assert str([*getattr(quick, part).records()]) == str([*getattr(slow, part).records()])
    assert quick.warnings == slow.warnings


def test_chunks_change_nothing_and_a_cut_line_gives_no_loss(log_of, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(source, "_BLOCK", 64)
    text = text_of("[{s}/30] loss {x}", "Epoch {e}\n")
    assert (column(log_of(text), "loss"), column(log_of(text), "epoch")) == (LOSSES, EPOCHS)
    assert main(["read", str(written(tmp_path, text[:-3]))]) == 0
    assert "text, 5 training records" in capsys.readouterr().out
