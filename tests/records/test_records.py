import pytest
from records import FINGERPRINT, record

from samestep.records.extract import extract
from samestep.records.models import Record


def trainer(rank=0, ranks=1, losses=(3.0, 2.0, 1.0), **fields):
    result = {
        "losses": list(losses),
        "seconds": [5.0, 0.1, 0.3],
        "initial_weights": "i",
        "weights": "w",
        "weights_finite": True,
        "buffers": None,
        "last_step_at": 9.0,
        "memory": {"resident_bytes": 100 + rank, "cuda_bytes": None},
    }
    return {"rank": rank, "local_ranks": ranks, "steps": len(losses), "result": result | fields}


def extracted(*trainers, timed=True, status="completed"):
    run = {
        "command": "c",
        "status": status,
        "cause": "why",
        "log_tail": ["end"],
        "step": "optimizer",
        "resident_bytes": None,
        "started_at": "then",
        "served": None,
        "samples": [],
    }
    run |= {"startup_seconds": 1.0, "trainers": list(trainers), "fingerprint": FINGERPRINT}
    return extract(run, steps=3, timed=timed, warmup=1, samples_per_step=8)


def test_throughput_is_total_samples_over_total_time_without_warmup():
    timing = extracted(trainer()).timing
    assert timing.warmup_seconds == [5.0]
    assert timing.samples_per_second == pytest.approx(16 / 0.4)


def test_a_job_that_shared_the_machine_has_no_timing():
    assert extracted(trainer(), timed=False).timing is None


def test_ranks_are_averaged_and_timed_by_the_slowest():
    both = extracted(trainer(0, 2), trainer(1, 2, losses=(1.0, 1.0, 1.0), seconds=[0.0, 0.4, 0.1]))
    assert (both.losses, both.timing.step_seconds) == ([2.0, 1.5, 1.0], [0.4, 0.1])
    assert (both.digests.weights, both.peak_resident_bytes) == (["w"], 101)


@pytest.mark.parametrize(
    ("trainers", "status", "cause"),
    [
        ([], "empty", "without an update"),
        ([trainer(losses=(3.0, 2.0))], "short", "after 2 of 3 steps"),
        ([trainer(losses=(3.0, "nan", 1.0))], "nonfinite", "nan at step 2"),
        ([trainer(0, 2), trainer(1, 2, losses=(3.0, 2.0, "inf"))], "nonfinite", "inf at step 3"),
        ([trainer(weights_finite=False)], "nonfinite", "weights"),
        ([trainer(losses=(3.0, None, 1.0))], "unobserved", "step 2"),
        ([trainer(0, 2)], "unobserved", "1 of 2 ranks"),
        ([trainer(), trainer()], "unobserved", "not the ranks of one job"),
        ([trainer(weights="i")], "untrained", "no weight changed"),
    ],
)
def test_a_run_that_is_no_evidence_says_why(trainers, status, cause, tmp_path):
    bad = extracted(*trainers)
    assert (bad.status, bad.timing, bad.log_tail) == (status, None, ["end"])
    assert cause in bad.cause
    bad.write(tmp_path / "record.json")
    assert str(Record.read(tmp_path / "record.json")) == str(bad)


def test_a_crash_after_complete_steps_is_still_a_crash():
    assert extracted(trainer(), status="crashed").status == "crashed"


def test_the_numeric_fingerprint_follows_rounding_not_the_commit():
    here = record().fingerprint
    assert here.model_copy(update={"git": None, "python": "3.12"}).short_id() == here.short_id()
    assert here.differences(here.model_copy(update={"threads": 2})) == ["threads 2 (here 1)"]
