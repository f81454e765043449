"""The workflow's runs change none of the user's files, except those that a suite reads back."""

import pytest
from projects import Project, trained

WRITES_LOG = """
import os, sys
os.makedirs("out", exist_ok=True)
open("out/ckpt.pt", "w").write("iteration 5")
with open(f"out/{sys.argv[1]}.csv", "w") as log:
    log.write("step,loss\\n" + "".join(f"{i},{4 - float(sys.argv[2]) * i:.3f}\\n" for i in range(1, 6)))
"""


def with_checkpoint(root, config):
    project = Project(root, config)
    (root / "out").mkdir()
    project.write("out/ckpt.pt", "iteration 250")
    return project


def test_an_update_leaves_a_real_checkpoint_alone(tmp_path):
    project = with_checkpoint(
        tmp_path, "{share_import: true, suites: {s: {command: python train.py, steps: 4}}}"
    )
    project.edit(
        "train.py", "    optimizer.step()", "    optimizer.step()\n    torch.save(step, 'out/ckpt.pt')"
    )
    assert "1 added" in project.snakemake("update_baselines")
    assert (tmp_path / "out/ckpt.pt").read_text() == "iteration 250"
    assert not trained(project.snakemake("report"))


def test_a_log_that_another_side_reads_still_arrives(tmp_path):
    config = """
        suites:
          s:
            baseline: false
            reference: {command: python train.py new 0.1, read_output: true}
            candidates: {saved: {log: out/new.csv}}
    """
    project = with_checkpoint(tmp_path, config)
    project.write("train.py", f"{WRITES_LOG}print(open('out/new.csv').read())")
    project.snakemake("report")
    assert project.sides()["s/saved"]["outcome"] == "pass"
    assert (tmp_path / "out/ckpt.pt").read_text() == "iteration 250"


@pytest.mark.parametrize(
    "printer",
    [
        "sort -n out/log.csv",
        """awk -F, '{if (NR > 1) printf "%d,%.3f\\n", $1, $2; else print}' < out/log.csv""",
    ],
)
def test_a_shell_script_prints_the_new_log_and_not_the_old_one(tmp_path, printer):
    sides = "reference: {rate: 0.1}, candidates: {new: {rate: 0.3}}"
    project = with_checkpoint(
        tmp_path, f"{{suites: {{s: {{command: 'sh go.sh {{rate}}', read_output: true, {sides}}}}}}}"
    )
    project.write("train.py", WRITES_LOG)
    project.write("go.sh", f"python train.py log $1; {printer}")
    project.write("out/log.csv", "step,loss\n1,9.5\n2,8.5\n3,7.5\n")
    said = project.snakemake("report", code=1)
    assert ("diverged" in said, said.count("protection: ")) == (True, 1)
