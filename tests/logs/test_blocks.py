"""Records of several lines, counters that look like something else, and tables without column names."""

import shlex

import pytest
from samples import written

from samestep.common.errors import UserError
from samestep.logs import source
from samestep.logs.read import read
from samestep.logs.runs import read_runs
from samestep.logs.terms import LogOptions
from samestep.logs.throughput import throughput

LOSSES, STEPS = [3.5, 3.25, 2.75, 2.5], [10, 20, 30, 40]
RULE = "-" * 20


def text_of(record, after=""):
    """`after` follows every second record."""
    return "".join(
        (record + "\n" + after * (g % 20 == 0)).format(g=g, n=g // 10, x=x, v=x + 1, t=g // 2, first=g - 9)
        for g, x in zip(STEPS, LOSSES, strict=True)
    )


def facts(log):
    """The steps, the losses, the epochs and the seconds of a step."""
    table, measured = log.training, throughput(log.training)
    epochs = set(table["epoch"].compressed().tolist())
    return table["step"].tolist(), table["loss"].tolist(), epochs, measured and round(measured.step_time, 6)


BLOCKS = [
    ("[2026-03-04 05:06:{t:02}] INFO [fit.loop:77, rank=0] [step={g}/90]\n    fit/Loss={x}\n    lr=0.1", 0.5),
    ("[batch={g}/90]:\n\t Train time/batch: {g}\n\t Train time/val: 0.0\n\t Train loss/total: {x}", None),
    ("0: [batch={g}/90]:\n0:    loss: {x}\n0:    batches_per_sec: 2.0", 0.5),
    ("step {g}\n  loss: {x}\n  layer/0/norm: 1.5\n  device/batches_per_sec: 0.25", None),
    (f"{RULE}\n| time/ | |\n|  time_elapsed | {{t}} |\n|  total_timesteps | {{g}} |\n"
     f"| train/ | |\n|  entropy_loss | -0.5 |\n|  loss | {{x}} |\n{RULE}", 0.5),
    ("{{'global_step': {g},\n 'loss': {x},\n 'steps_per_second': 2.0}}", 0.5),
    (" --> STEP: {g}/90 -- LAP: 1\n   | > loss: {x}  (4.0)\n   | > step_time: 0.5  (0.5)", 0.5),
    ("    step  : {g}\n    loss  : {x}\nSaving model {n}", None),
    ("Result:\n  day: 2026-03-04_{t:02}\n  loss: {x}\n  host: 10.0.0.1\n  training_iteration: {g}", None),
    ("  loss: {x}\n  step: {g}\n", None),
    ("step: {g}\nloss: {x}\nstep_time: 0.5", 0.5),
    ("2026-03-04 05:06:{t:02} step {g}\nloss: {x}", 0.5),
]  # fmt: skip


@pytest.mark.parametrize(("record", "seconds"), BLOCKS)
@pytest.mark.parametrize("block_bytes", [1 << 18, 37])
def test_a_record_of_several_lines(tmp_path, monkeypatch, record, seconds, block_bytes):
    monkeypatch.setattr(source, "_BLOCK", block_bytes)
    file = written(tmp_path, "eval:\n  inner_epochs: 1\n  size: 7\n\n" * 2 + text_of(record))
    log = read(file, LogOptions("text"))
    assert facts(log) == (STEPS, LOSSES, set(), seconds)
    assert not len(log.validation) + len(log.averages)


@pytest.mark.parametrize(
    "after",
    [
        "[Eval batch=2/2] on held-out data:\n   Eval metrics/TokenCrossEntropy: {v}\n",
        "\n  EVALUATION\n   | > avg_loss: {v} (-0.1)\n",
        "  val:\n    loss: {v}\n",
        "*** Evaluating ***\nppl: 9.5, loss: {v}\n",
    ],
)
def test_validation_beside_blocks(tmp_path, after):
    log = read(written(tmp_path, text_of("step {g}\n  loss: {x}", after)))
    assert facts(log)[:2] == (STEPS, LOSSES)
    assert (log.validation["step"].tolist(), log.validation["loss"].tolist()) == ([20, 40], [4.25, 3.5])


def test_indented_records_under_an_epoch_stay_apart(tmp_path):
    log = read(written(tmp_path, "Epoch 1\n  loss: 3.5\n  loss: 3.25\nEpoch 2\n  loss: 2.75\n"))
    assert facts(log)[1:3] == (LOSSES[:3], {1, 2})


def test_a_block_is_pinned_and_a_damaged_one_is_told(tmp_path):
    text = text_of("step {g}\n  lr: 0.5\n  the loss: {x:.3f}")
    assert shlex.split(read(written(tmp_path, text)).reading[-1])[-3:] == ["text", "--loss", "the loss"]
    assert facts(read(written(tmp_path, text[:-1])))[1] == LOSSES
    cut = read(written(tmp_path, text[:-3]))
    assert (facts(cut)[1], cut.unparsed) == (LOSSES[:3], 1)
    split = read(written(tmp_path, text.replace("step 20\n", "step 20\nA warning\n")))
    assert "near line 5 lacks a step" in split.warnings[0]


@pytest.mark.parametrize(
    ("record", "epochs", "seconds"),
    [
        ("3epoch:fit:{first}-{g}batch: iter_time=0.001, forward_time=0.2, loss={x}", {3}, None),
        ("steps {first}-{g}: loss {x}", set(), None),
        ("TRAIN Batch 2/{g} loss {x}", {2}, None),
        ("step:{g} - loss:{x} - timing_s/update_actor:0.1 - timing_s/step:0.5", set(), 0.5),
        ("step:{g} ep:{n} epch:1 loss:{x}", {1}, None),
        ("step {g} part_loss {v} all/total_loss {x}", set(), None),
        ('{{"step": "{g}/90", "loss": {x}, "elapsed_time": "0:00:{t:02}"}}', set(), 0.5),
        ("{{'loss': {x}, 'global_step/max_steps': '{g}/90', 'elapsed_time': '1m {t}s'}}", set(), None),
        ("17000000{t:02}000 {x} {g}", set(), 0.5),
        ("{g},{x}", set(), None),
    ],
)
def test_counters_and_times(tmp_path, record, epochs, seconds):
    assert facts(read(written(tmp_path, text_of(record)))) == (STEPS, LOSSES, epochs, seconds)


@pytest.mark.parametrize(("cell", "seconds"), [("{t}", 0.5), ("5.{n}", None)])
def test_an_elapsed_time_is_a_clock_only_if_it_accumulates(tmp_path, cell, seconds):
    text = "time/iterations,time/total_timesteps,time/time_elapsed,train/loss\n"
    log = read(written(tmp_path, text + text_of(f"{{n}},{{g}},{cell},{{x}}")))
    assert facts(log) == (STEPS, LOSSES, set(), seconds)


@pytest.mark.parametrize("row", ["{g} {x} {v}", "{g} {n} {x}", "{x} {v}"])
def test_columns_without_names_are_not_guessed(tmp_path, row):
    with pytest.raises(UserError, match="column names"):
        read(written(tmp_path, text_of(row)))


def test_runs_with_only_validation_losses_keep_their_own_clocks(tmp_path):
    run = "total_loss = 0\n" + text_of("step {g} val_loss {x} elapsed {t}s")
    runs = read_runs(written(tmp_path, run * 2), LogOptions())
    assert [each.validation["timestamp"].tolist() for each in runs] == [[5, 10, 15, 20]] * 2
    assert [(len(each.training), each.validation["loss"].tolist()) for each in runs] == [(0, LOSSES)] * 2


def test_a_process_id_is_no_value(tmp_path):
    log = read(written(tmp_path, text_of("(task pid=77) (fit:12) step {g} loss {x}")))
    assert not [name for name in log.training.columns if "pid" in name or "fit" in name]


def test_empty_cells_do_not_join_runs(tmp_path):
    text = "step,val_loss\n-,-\n" + (text_of("{g},{x}") * 3).replace("3.25", "", 1)
    assert [each.validation["loss"].count() for each in read_runs(written(tmp_path, text), LogOptions())] == [
        3,
        4,
        4,
    ]
