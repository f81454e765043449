"""The workflow on a real SLURM. Run by `make test-cluster`."""

import json
import os

import pytest
from cluster import cluster, slurm
from jobs import processes_in, wait_until
from manual import follow, shell_in
from projects import SEEDED_SUITE, Project, seeded_project

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(not os.environ.get("SAMESTEP_TEST_CLUSTER"), reason="needs `make test-cluster`"),
]

ON_SLURM = ["report", "--profile", "profiles/slurm", "--slurm-no-account", "--slurm-status-command", "squeue"]
ON_SLURM += ["--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"]
SUITES = """
    share_import: true
    suites:
      lm:
        command: python workloads/lm.py --layers 1 --width 32 {flags}
        steps: 4
        timed: false
        baseline: false
        reference: {flags: ""}
        candidates:
          checkpoint: {flags: --checkpoint}
          fused: {flags: --fused}
          bug: {flags: [--lr, 0.00303]}
      pair:
        command: python workloads/lm.py --layers 1 --width 32 --steps {steps}
        baseline: false
        speed: {at_least: 0.2}
        candidates: {again: {}}
      nodes:
        command: torchrun workloads/lm.py --layers 1 --width 32 {flags}
        topology: [1n2g, 2n1g, 3n1g]
        loopback: true
        samples_per_step: 8 * {ranks}
        steps: 4
        baseline: false
        reference: {flags: ""}
        candidates: {fused: {flags: --fused}}
        exclude: {topology: 1n2g}
"""


@pytest.fixture(scope="module", autouse=True)
def _cluster(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("slurm")):
        yield


def verdicts(project):
    return {
        (case["suite"], case["name"], side["name"]): [check[key] for key in ("verdict", "phase", "step")]
        for case in project.report()["cases"]
        for side in case["sides"]
        if (check := side["against_reference"])
    }


def jobs(fields):
    """The cluster's jobs, by rule and wildcards."""
    listing = slurm("squeue", "--states=all", "--noheader", f"--format=%k|{fields}")
    return dict(line.split("|", 1) for line in listing.splitlines())


def test_the_verdicts_are_those_of_a_local_run(tmp_path):
    local, remote = Project(tmp_path / "local", SUITES), Project(tmp_path / "remote", SUITES)
    output = remote.snakemake(*ON_SLURM, code=1)
    sharing, nodes = jobs("%h"), jobs("%D")
    local.snakemake("report", code=1)
    assert verdicts(remote) == verdicts(local), output
    found = sorted(verdict[0] for verdict in verdicts(remote).values())
    assert found == ["diverged", "equivalent", "equivalent", "identical", "identical"]
    assert remote.sides()["pair/again"]["speed"]["outcome"] == "pass"
    assert "it needs 3 nodes with 1 CPU, and the cluster has 2" in output

    def of(listed, *words):
        return {value for name, value in listed.items() if all(word in name for word in words)}

    assert of(sharing, "time_case") == of(sharing, "run_side", "pair") == {"NO"}
    assert of(sharing, "run_side", "_lm") == {"OK"}
    assert of(nodes, "run_side", "2n1g") == {"2"}
    run = json.loads((remote.root / "results/runs/nodes/topology-2n1g/reference.json").read_text())
    assert [trainer["rank"] for trainer in run["trainers"]] == [0, 1]
    assert "0 of 8 runs to make" in remote.snakemake(*ON_SLURM, code=1)


def test_each_seed_is_a_job_of_the_cluster(tmp_path):
    project = seeded_project(tmp_path, SEEDED_SUITE + "    baseline: false\n")
    output = project.snakemake(*ON_SLURM, code=1)
    assert sum("run_seed" in name for name in jobs("%i")) == 9, output
    reasons = [side["against_reference"]["reason"] for side in [*project.sides().values()][1:]]
    assert reasons == ["ends_as_well", "ends_worse"]


def test_a_cancelled_job_is_reported_and_alone_retried(tmp_path):
    config = """
        strict: false
        suites:
          held: {command: python train.py, steps: 2, timed: false}
          other: {command: python workloads/lm.py --layers 1 --width 16, steps: 2, timed: false}
    """
    project = Project(tmp_path, config)
    project.write("hold", "")
    process = project.start("snakemake", *ON_SLURM)
    wait_until(lambda: project.is_holding() or process.poll() is not None)
    slurm("scancel", next(number for name, number in jobs("%i").items() if "held" in name))
    output, _ = process.communicate(timeout=300)
    assert (process.returncode, "FAIL  held / reference was cancelled" in output) == (1, True), output
    assert [side["record"]["status"] for side in project.sides().values()] == ["cancelled", "ok"]
    wait_until(lambda: not processes_in(tmp_path))
    (tmp_path / "hold").unlink()
    assert "1 of 2 runs to make" in project.snakemake(*ON_SLURM)


def test_the_manual_runs_on_a_cluster(tmp_path):
    """This cluster has no accounting, so its commands get the flags for that."""
    run = shell_in(tmp_path)

    def with_flags(command, code=0):
        return run(command.replace("--profile profiles/slurm", " ".join(ON_SLURM[1:])), code)

    follow("cluster.md", tmp_path, with_flags)
    assert any("run_side" in name and "train" in name for name in jobs("%i"))
