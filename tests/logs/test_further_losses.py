"""A suite compares every loss of its logs, as `samestep diff` does."""

import pytest
from samples import written

from samestep.config.cases import LogSource, Side
from samestep.judge.pair import judge_pair
from samestep.logs.terms import LogOptions
from samestep.records.extract_log import extract_log
from samestep.records.models import Record
from samestep.run.job import Job

OLD = "step,box_loss,cls_loss,ce,val_loss\n"
OLD += "1,2.50,3.50,5.50,4.50\n2,2.25,3.25,5.25,4.25\n3,2.12,3.12,5.12,4.12\n"
UNVALIDATED = "".join(line.rpartition(",")[0] + "\n" for line in OLD.split())
REVERSED = "".join(",".join(line.split(",")[::-1]) + "\n" for line in OLD.split())


@pytest.mark.parametrize(
    ("news", "loss", "steps", "verdict"),
    [
        ([REVERSED], None, None, "identical"),
        ([OLD.replace("3.25", "6.50")], None, None, "diverged"),
        ([OLD, OLD.replace("4.12", "6.50")], None, None, "diverged"),
        ([OLD.replace("4.12", "6.50")], None, 2, "identical"),
        ([OLD.replace("3.25", "6.50")], "box_loss", None, "identical"),
        ([UNVALIDATED], None, None, "inconclusive"),
        ([OLD, UNVALIDATED], None, None, "inconclusive"),
        ([UNVALIDATED], "box_loss", None, "identical"),
        ([OLD.replace("5.25", "6.50")], None, None, "inconclusive"),
        ([OLD.replace("5.12", "6.50")], None, 2, "identical"),
    ],
)
def test_verdicts(tmp_path, news, loss, steps, verdict):
    def record(name, texts):
        for i, text in enumerate(texts):
            written(tmp_path, text, f"{name}{i}.csv")
        side = Side(name, Job([], 3), log=LogSource(f"{name}*.csv", LogOptions(loss=loss), steps))
        return Record.model_validate_json(extract_log(tmp_path, side, 1, None, "").model_dump_json())

    assert judge_pair(record("old", [OLD]), record("new", news)).verdict == verdict
