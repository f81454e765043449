"""Made-up records, for the code that never sees a real run."""

from samestep.config.cases import Case, Remedies, Side, Speed
from samestep.judge.case import judge, with_speed
from samestep.judge.evidence import Evidence
from samestep.judge.report import make_report
from samestep.records.measurement import Measurement
from samestep.records.models import Record
from samestep.run.job import Job
from samestep.run.pair import Pair, Series
from samestep.verify.baselines import Baselines, SideBaselines, StoredBaseline

FINGERPRINT = {
    "device": "cpu",
    "python": "3.11.7",
    "torch": "2.14.1",
    "libraries": {"numpy": "2.4.6"},
    "instruction_set": "AVX2",
    "threads": 1,
    "kernel_settings": {},
    "gpu": None,
    "hardware": {
        "architecture": "x86_64",
        "cpu": "Some CPU",
        "cpu_id": "Vendor/1/1",
        "cpu_cache": "512 KB",
        "cpu_features": "avx avx2",
        "cpu_count": 2,
        "memory_bytes": 1 << 33,
    },
    "git": {"revision": "a" * 40, "dirty": False},
}
REMEDIES = Remedies(make="make-it", accept="accept-it")


def record(losses=(3.0, 2.0, 1.0), weights="w", buffers=(), initial="i", torch="2.14.1", **fields):
    return Record.model_validate(
        {
            "command": "python train.py",
            "status": "ok",
            "started_at": "2026-01-02T03:04:05.000+00:00",
            "steps": len(losses),
            "ranks": 1,
            "losses": list(losses),
            "digests": {"initial_weights": [initial], "weights": [weights], "buffers": list(buffers)},
            "fingerprint": {**FINGERPRINT, "torch": torch},
            **fields,
        }
    )


def stored(*runs, **fields):
    """Baselines of these records. Their digests are 0, 1 and so on."""
    fields = {"reason": None, **fields}
    return Baselines(
        versions=[
            StoredBaseline(path="baselines/x.json", digest=str(i), record=each, **fields)
            for i, each in enumerate(runs)
        ]
    )


def verdict(reference, candidate=None, baselines=None, variables=None, tolerance=None):
    """The case s/default, with the candidate `new`. Both share the baselines, and must be identical."""
    job = Job(["python", "train.py"], 3)
    records = {"reference": reference} | ({"new": candidate} if candidate else {})
    sides = [
        Side("reference", job),
        Side("new", job, numerics="equivalent" if tolerance else "identical", tolerance=tolerance),
    ]
    case = Case(
        "s", "default", variables or {}, sides[: len(records)], 1, baselines is not None, numerics="identical"
    )
    own = dict.fromkeys(records, SideBaselines(current=baselines)) if baselines else {}
    return judge(case, Evidence(records, own), REMEDIES)


def report(*cases, **fields):
    plain = Case("s", "default", {}, [], 1, False)
    return make_report(
        [(plain, case) for case in cases],
        config_file="config.yaml",
        selection=None,
        **{"strict": False, **fields},
    )


def pair(relative, steps=10):
    """The reference takes 50 ms a step."""
    return Pair([Series(turns=[[each], [each] * steps]) for each in (0.05, 0.05 / relative)], warmup=1)


def measurement(relatives, steps=10, **fields):
    pairs = [pair(relative, steps) for relative in relatives]
    return Measurement(step_is="optimizer", pairs=pairs, pair_seconds=[10.0] * len(pairs), **fields)


def timed(judged, relatives, **gates):
    """Adds a speed verdict to the candidate of `verdict`."""
    job = Job(["python", "train.py"], 3)
    sides = [Side("reference", job), Side("new", job, speed=Speed(**gates))]
    return with_speed(Case("s", "default", {}, sides, 1, False), judged, {"new": measurement(relatives)})


def speed_check(measured, demands, run=None):
    """The speed check of a candidate, as a suite would judge it."""
    job, records = Job([], 3), {"reference": record(), "new": run or record()}
    case = Case(
        "s",
        "default",
        {},
        [Side("reference", job), Side("new", job, speed=demands)],
        1,
        False,
        must_run=False,
    )
    return judge(case, Evidence(records, measurements={"new": measured})).sides[1].speed
