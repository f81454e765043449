"""Real scripts whose first steps agree. An epoch of epochs.py has 7 steps, or 101 with `long`."""

import pytest
from comparisons import said, slow

LATE = "../../benchmarks/accuracy/late"
# Each forward sleeps, so that the run would take half a minute and has to be followed.
LONG = "long slow"


@pytest.fixture
def follow(compare):
    def run(both, change, script="epochs.py"):
        seconds = 12 if "slow" in both else 60
        return compare(both, f"{both} {change}", script=script, follow_seconds=seconds, steps=5)

    return run


@pytest.mark.parametrize(
    ("both", "change", "phase", "step", "words"),
    [
        ("", "no-last-window", "data", 7, "at the end of epoch 1"),
        ("", "reseeded", "forward", 8, "at the start of epoch 2.\nThe random generator of torch"),
        ("", "always-dropout", "validation", 7, "dropout rates there are 0.2, not none"),
        ("", "unweighted", "validation", 7, "val loss as"),
        ("predicts", "flipped", "validation", 7, "(9, 6) that it saves to predictions.npy has other"),
        ("", "slow-decay", "optimizer", 11, "lr is"),
        ("", "divided-each-time", "backward", 1, "gradient"),
        ("", "short", None, 14, "It takes 14 steps, and the other side takes 21."),
        *slow(
            [
                ("", "whole-batches", "validation", 7, "It reports"),
                ("silent", "whole-batches always-dropout", "validation", 7, "dropout rates there are 0.2"),
                ("", "crash", None, 14, "KeyError"),
                ("", "faster-average", "saving", 7, "under 'average'"),
                ("", "stays-in-eval", "forward", 8, "Only this side has the model in evaluation mode"),
                ("in-rows header", "unweighted", "validation", 7, "val loss as"),
                ("to-json", "unweighted", "validation", 7, "val_loss"),
                ("to-csv", "unweighted", "validation", 7, "val_loss"),
                ("", "fused unweighted", "validation", 7, "val loss as"),
                ("", "halves slow-decay", "optimizer", 11, "lr is"),
                (LONG, "one-order", "data", 102, "another order"),
                (LONG, "slow-decay", "optimizer", 42, "lr is"),
                (LONG, "no-last-window", "data", 101, "count of samples"),
                (LONG, "reseeded", "forward", 102, "random generator"),
                (LONG, "unweighted", "validation", 101, "val loss"),
                (LONG, "heavier-later", "forward", 203, "loss"),
                (LONG, "halves always-dropout", "validation", 101, "outputs are off"),
            ]
        ),
    ],
)
def test_a_late_fault_is_placed(follow, both, change, phase, step, words):
    check = follow(both, change)
    assert (check.verdict, check.phase, check.step) == ("diverged", phase, step), said(check)
    assert words in said(check)


@pytest.mark.parametrize(
    ("both", "change", "verdict"),
    [
        ("", "miscounted", "identical"),
        ("", "fused", "equivalent"),
        *slow(
            [
                ("stamps", "miscounted", "identical"),
                ("", "halves", "equivalent"),
                ("no-dropout", "stays-in-eval", "identical"),
            ]
        ),
    ],
)
def test_a_short_script_is_computed_to_its_end(follow, both, change, verdict):
    check = follow(both, change)
    assert (check.verdict, check.details[-1]) == (
        verdict,
        "Covered all 21 steps, each computed, with 3 epochs and 3 validations.",
    )
    # A figure that differs takes a repeat, to show that it differs in every run.
    assert check.starts == {"identical": 2, "equivalent": 4}[verdict] + (both == "stamps")


@pytest.mark.parametrize(
    ("change", "verdict"),
    [("unweighted", "inconclusive"), *slow([("again", "identical"), ("fused", "equivalent")])],
)
def test_a_number_without_a_name_counts_unless_it_is_a_time(follow, change, verdict):
    check = follow("in-rows predicts", change)
    assert check.verdict == verdict, said(check)
    assert check.agrees or "decimal number 1 of 2 is" in said(check)


@pytest.mark.parametrize(("both", "verdict"), [("silent", "inconclusive"), *slow([("", "equivalent")])])
def test_outputs_that_training_ignores_need_a_figure_in_validation(follow, both, verdict):
    check = follow(both, "shifted-logits")
    assert check.verdict == verdict, said(check)


def test_a_long_script_is_followed_to_its_end_in_two_starts(follow):
    check = follow(LONG, "miscounted")
    assert (check.verdict, check.starts) == ("identical", 2)
    assert (check.coverage.followed, check.coverage.epochs, check.coverage.to_end) == (303, 3, True)
    assert 5 < check.coverage.computed < 100
    [schedule] = check.schedules
    assert schedule.actual == schedule.expected
    assert max(schedule.actual, key=lambda point: point[1])[0] in range(38, 43)


@pytest.mark.slow
def test_a_schedule_that_reads_skipped_losses_is_no_false_alarm(follow):
    check = follow(f"{LONG} plateau no-dropout", "halves")
    assert check.verdict == "equivalent", said(check)


@pytest.mark.slow
def test_a_model_of_two_modules_is_trained_in_followed_steps_too(follow):
    check = follow(f"{LONG} two-modules", "joined")
    assert (check.agrees, check.coverage and check.coverage.validations) == (True, 3), said(check)


@pytest.mark.slow
def test_validating_more_often_changes_samples_and_best_figures_harmlessly(compare, follow):
    assert follow("samples", "validates-later").reason == "not_covered"
    check = compare("samples validates-later", "samples", 60, script="epochs.py", steps=5)
    assert (check.agrees, check.coverage and check.coverage.validations_computed) == (True, 2), said(check)


@pytest.mark.slow
def test_a_validation_that_cannot_be_compared_is_no_pass(follow):
    assert follow("silent", "whole-batches").reason == "outputs_unchecked"
    assert follow("silent", "miscounted").verdict == "identical"


@pytest.mark.slow
def test_an_early_stop_on_skipped_losses_is_not_taken_for_the_end(compare):
    def run(both, change, seconds=20):
        return compare(both, f"{both} {change}", script="early_stop.py", follow_seconds=seconds, steps=5)

    assert (run("", "late-fault").step, run("", "harmless").coverage.followed) == (501, 600)
    assert not run("slow", "harmless", 7).coverage.to_end


@pytest.mark.slow
def test_a_later_epoch_without_a_seed_is_inconclusive(follow):
    assert follow("unseeded", "miscounted").reason == "nondeterministic"


@pytest.mark.slow
def test_positions_in_bf16_round_worse_at_512(compare):
    both = "bf16 wide-context no-dropout"
    check = compare(both, f"{both} coarse-places", script="epochs.py", steps=10)
    assert check.reason == "rounds_worse", said(check)


def test_a_user_who_asks_for_the_first_steps_gets_a_pass_on_them(compare):
    check = compare("", "slow-decay", script="epochs.py", steps=5)
    assert (check.outcome, check.details) == ("pass", ["Covered the first 5 steps, as asked."])


@pytest.mark.parametrize(
    ("both", "fault", "lost"),
    [
        ("", "", []),
        ("", "new-optimizer", ["optimizer state"]),
        *slow(
            [
                ("", "new-generator", ["random state"]),
                ("no-dropout", "new-generator", []),
                (LONG, "", []),
                ("exports", "", []),
                ("", "new-average", ["weights"]),
                ("", "one-order", ["position in the data"]),
            ]
        ),
    ],
)
def test_resuming(compare, both, fault, lost):
    check = compare.resume(
        both, f"{both} resume {fault}", 12 if both == LONG else 60, script="epochs.py", steps=5
    )
    assert (check.verdict, check.lost) == ("diverged" if lost else "identical", lost), said(check)
    assert not (compare.folder / "out").exists()


def test_a_script_that_never_saves_cannot_be_resumed(compare):
    check = compare.resume("never-saves", "resume", script="epochs.py", steps=5)
    assert (check.verdict, "wrote no checkpoint" in check.summary) == ("inconclusive", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "lost"),
    [
        ("weights", "weights"),
        ("schedule", "schedule"),
        ("scaler", "scaler"),
        ("position", "position in the data"),
    ],
)
def test_what_is_lost_in_the_middle_of_an_epoch_is_named(compare, fault, lost):
    assert compare.resume("scaler", f"scaler resume forget-{fault}", script=f"{LATE}/plain.py").lost == [lost]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "needs"), [("with_trainer.py", "transformers"), ("with_lightning.py", "lightning")]
)
def test_the_frameworks_are_followed_and_resumed(compare, follow, script, needs):
    pytest.importorskip(needs)
    assert follow("", "shuffled-once", f"{LATE}/{script}").phase == "data"
    assert follow("", "checkpoint-rarely", f"{LATE}/{script}").verdict == "identical"
    assert compare.resume("", "resume", script=f"{LATE}/{script}").verdict == "identical"
