"""Serving, scaling and sweeps."""

import csv
import json
import math
import os
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import REPOSITORY, processes_in, run, wait_until
from projects import TRAIN, Project, trained
from records import verdict

from samestep.config.machines import Node, parse_nodes
from samestep.judge.replication import replicate
from samestep.pipeline.resources import slurm_resources
from samestep.records.extract import extract
from samestep.run.job import Job, Topology
from samestep.verify.serving import against_eager, against_reference

VERDICTS = {"identical": "pass", "equivalent": "pass", "inconclusive": "inconclusive", "diverged": "fail"}
SERVE = ["python", str(REPOSITORY / "workloads/serve.py"), "--model", "convnet", "--image-size", "16"]
SUITES = """
    share_import: true
    strict: false
    suites:
      serve:
        command: python workloads/serve.py --model convnet --image-size 16
          --requests 20 --batch-size 2 --workers {n}
        serving: true
        repeats: 2
        reference: {n: 1}
        candidates: {two: {n: 2}}
      scale:
        command: torchrun workloads/lm.py --layers 1 --width 16
        topology: [1n1g, 2n1g, 1n4096g]
        loopback: true
        samples_per_step: 8 * {ranks}
        steps: 3
        baseline: false
      grow:
        command: python big.py {batch_size}
        sweep: {first: 3, last: 50, epochs: 2, epoch_samples: 12}
        baseline: false
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two nodes need two CPUs")
@pytest.mark.slow
def test_all_three_in_one_report(tmp_path):
    project = Project(tmp_path, SUITES)
    project.write("big.py", "import sys, torch\nif int(sys.argv[1]) > 10: torch.empty(1 << 50)\n" + TRAIN)
    output = project.snakemake("report")
    assert "was skipped: it needs 4096 CPUs, and this machine has" in output
    assert "The largest that fits is 6: 12 ran out of memory." in output
    assert [name for name in trained(output) if "grow" in name] == [
        f"grow / batch_size-{n} / reference" for n in (12, 3, 6)
    ]
    assert project.report()["counts"] == {"pass": 2, "measured": 4, "inconclusive": 1, "fail": 0}

    def table(name):
        return list(csv.DictReader((tmp_path / "results" / name).read_text().splitlines()))

    served = table("output_2_false.csv")
    assert [(row["gpu_util"], row["batch_size"], row["compile"]) for row in served] == [
        ("n/a", "2", "False")
    ] * 2
    latencies = [float(served[0][f"{name}_latency"]) for name in ("min", "p50", "p95", "p99", "max")]
    assert latencies == sorted(latencies)
    assert project.sides()["serve/two"]["against_reference"]["verdict"] == "identical"
    assert project.sides()["serve/two"]["record"]["fingerprint"]["device"] == "cpu"

    scaled = json.loads((tmp_path / "results/scaling/scale_result.json").read_text())["scale"]
    assert (list(scaled), scaled["2n1g"]["batch_size_per_device"]) == (["1n1g", "2n1g"], 8)
    assert scaled["2n1g"]["speedup"] == pytest.approx(
        scaled["2n1g"]["median_speed"] / scaled["1n1g"]["median_speed"], abs=0.006
    )
    assert "ideal" in (tmp_path / "results/plots/scaling.1.svg").read_text()

    swept = table("sweeps/grow/training.csv")
    assert [*swept[0]] == ["epoch_0", "epoch_1", "batch_size", "avg", "iter_total"]
    assert [row["batch_size"] for row in swept] == ["3", "6"]
    assert [case["sides"][0]["record"]["steps"] for case in project.report()["cases"][-2:]] == [9, 5]

    for _ in range(2):
        assert not trained(project.snakemake("report", "--config", "experiment=a|b"))
    rows = (tmp_path / "results/output_2_false.md").read_text().splitlines()[4:]
    assert [row.split()[1] for row in rows] == ["serve", "serve_two", "a\\|b", "a\\|b_two"]

    csv_file = (tmp_path / "results/output_2_false.csv").read_bytes()
    project.call("sh", "-c", "rm results/output_*")
    project.edit("config.yaml", "suites:", "serving_folder: true\nsuites:")
    assert not trained(project.snakemake("report"))
    project.call("samestep", "compat", "inference", "--csv", "output_2_false.csv", "--name", "later")
    assert (tmp_path / "results/serving/output_2_false.csv").read_bytes() == csv_file
    assert "\n| later |" in (tmp_path / "results/serving/output_2_false.md").read_text()
    assert not project.files("results/output_*")


def serve(folder, *arguments, prelude=""):
    """`prelude` may change the workload before it runs."""
    script = f"import sys, time, torch\nsys.path.append({str(REPOSITORY / 'workloads')!r})\n"
    script += f"import serve\n{prelude}\nserve.main()"
    return run(
        folder,
        script,
        argv=["python", "train.py", *SERVE[2:], *arguments],
        step="process",
        serving=True,
        share_import=True,
    )


def served(launched):
    made = extract(launched, 2, True, 1, None)
    assert made.status == "ok", made.log_tail
    return made.served


def test_at_a_fixed_rate_latency_counts_from_the_plan(tmp_path):
    [easy] = served(serve(tmp_path, "--rate", "10", "--requests", "6"))
    assert easy.throughput <= 6 / 0.5
    # The sender itself is late by 0.2 s for each request, and the server is quick.
    late = "sleep = time.sleep\ntime.sleep = lambda seconds: sleep(0.2)"
    [behind] = served(serve(tmp_path, "--rate", "1000", "--requests", "6", prelude=late))
    assert behind.p50_latency > 0.55
    assert behind.p99_latency == behind.max_latency > 1.15


@pytest.mark.parametrize("fault", ["f(x) * 1.001", "f(x.flip(0))", "f(x) * float('nan')"])
def test_wrong_responses_fail(tmp_path, fault):
    prelude = f"real = serve.predictor\nserve.predictor = lambda *a: lambda x, f=real(*a): {fault}"
    assert (
        against_eager(served(serve(tmp_path, "--batch-size", "2", prelude=prelude)), None).verdict
        == "diverged"
    )


def account(folder, demands=(), **fields):
    base = {"batch_size": 1, "warmup_latency": 1, "latencies": [1], "began": 1, "ended": 2}
    launched = run(
        folder,
        argv=["echo", json.dumps({"serving": base | fields})],
        step="process",
        serving=True,
        demands=[*demands],
    )
    return extract(launched, 2, True, 1, None)


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({}, "inconclusive"),
        ({"output_error": 1e-3}, "inconclusive"),
        ({"output_error": 0.5, "output_rounding": 0.2}, "inconclusive"),
        ({"output_error": 1e-3, "output_rounding": math.nan}, "inconclusive"),
        ({"output_error": 1e-3, "output_rounding": math.inf}, "inconclusive"),
        ({"output_error": 1e-3, "output_rounding": 5e-4}, "pass"),
        ({"output_error": 1e-3, "output_rounding": 1e-6}, "fail"),
    ],
)
def test_outputs_pass_only_within_a_known_rounding(tmp_path, fields, outcome):
    assert VERDICTS[against_eager(account(tmp_path, **fields).served, None).verdict] == outcome


@pytest.mark.parametrize(
    "fields",
    [
        {"latencies": []},
        {"latencies": [math.nan]},
        {"latencies": [50]},
        {"ended": 1},
        {"batch_size": "x"},
        {"output_error": -1},
    ],
)
def test_a_bad_account_is_a_failed_run(tmp_path, fields):
    made = account(tmp_path, **fields)
    assert (made.status, next(iter(fields)) in made.cause) == ("unreadable", True)


@pytest.mark.parametrize(
    ("sample", "outcome"),
    [
        ([3, 4.000001], "pass"),
        ([3, 4.01], "fail"),
        ([3], "fail"),
        ([3, math.nan], "fail"),
        ([], "inconclusive"),
    ],
)
def test_a_candidate_that_agrees_with_its_own_eager_model_must_agree_with_the_reference(
    tmp_path, sample, outcome
):
    old, new = (
        account(tmp_path, output_error=0, output_rounding=1e-6, output_sample=each).served
        for each in ([3, 4], sample)
    )
    assert VERDICTS[against_reference(old, new, None).verdict] == outcome


def test_every_repeat_of_the_reference_counts_and_so_does_a_response_of_zeros(tmp_path):
    first, second, zeros, tiny = (
        account(tmp_path, output_error=0, output_rounding=1e-6, output_sample=each).served
        for each in ([3, 4], [3, 5], [0, 0], [3e-7, 4e-7])
    )
    assert against_reference(first + second, first, None).verdict == "diverged"
    assert against_reference(zeros, tiny, None).verdict == "diverged"


def test_a_published_response_holds_only_if_it_is_given_again(tmp_path):
    old, *later = (
        {"run": verdict(account(tmp_path, output_error=0, output_rounding=1e-6, output_sample=each)).sides[0]}
        for each in ([3, 4], [3, 4.000001], [9, -1], [])
    )
    assert [replicate(old, new).outcome for new in later] == ["pass", "fail", "inconclusive"]


def test_a_server_that_must_use_cuda_has_to_show_it(tmp_path):
    statuses = [account(tmp_path, ["cuda"], device=device).status for device in ("cpu", "cuda")]
    assert statuses == ["misplaced", "ok"]


@pytest.mark.slow
def test_a_size_that_its_baseline_ran_must_still_fit(tmp_path):
    suite = "{command: 'python train.py {batch_size}', sweep: {first: 2, last: 4, epoch_samples: 16}}"
    project = Project(tmp_path, f"{{share_import: true, suites: {{s: {suite}}}}}")
    assert "2 added" in project.snakemake("update_baselines")
    project.commit()
    project.edit("train.py", "import settings", "import settings\nif sys.argv[1] == '4': raise MemoryError")
    assert "has no memory for a size that its baseline ran" in project.snakemake("report", code=1)
    assert project.report()["outcome"] == "inconclusive"
    project.call(
        *shlex.split(
            project.report()["cases"][1]["sides"][0]["against_baseline"]["details"][0].partition(": ")[2]
        )
    )
    assert "PASS: 1 of 1" in project.snakemake("report")

    project.git("reset", "--quiet", "HEAD", "baselines")
    project.git("checkout", "HEAD", "baselines")
    [pointer] = project.files("baselines/s/batch_size-4/*.dvc")
    pointer.write_text("junk")
    assert "its baseline is damaged" in project.snakemake("report", code=1)


def test_repeats_that_stray_from_the_first_run_make_it_inconclusive(tmp_path):
    script = TRAIN.replace("import settings", "").replace("settings.LR", "float(sys.argv[1])")
    first, same, other = (
        run(tmp_path, script, ["python", "train.py", rate], share_import=True)
        for rate in ("0.1", "0.1", "0.2")
    )
    steady, straying = (extract({**first, "repeats": [again]}, 3, True, 1, None) for again in (same, other))
    assert [verdict(steady, each).outcome for each in (steady, straying)] == ["pass", "inconclusive"]


def kill_midway(folder, start):
    """Kills the process that printed its id, and returns the run."""
    with ThreadPoolExecutor() as pool:
        launched = pool.submit(start)

        def victims():
            logs = b"".join(log.read_bytes() for log in folder.glob("logs/*.log"))
            return re.findall(rb"victim (\d+)\n", logs)

        wait_until(lambda: launched.done() or victims())
        os.kill(int(victims()[0]), signal.SIGKILL)
        # It would otherwise run until its time limit.
        assert launched.result(timeout=25)["status"] == "crashed"
    assert not processes_in(folder)
    return launched.result()


NOTE_PID = "print('victim', __import__('os').getpid(), flush=True)"


def test_a_dying_back_end_is_a_failed_run(tmp_path):
    prelude = f"real = serve.predictor\nserve.predictor = lambda *a: ({NOTE_PID}, real(*a))[1]"
    launched = kill_midway(tmp_path, lambda: serve(tmp_path, "--rate", "0.1", prelude=prelude))
    assert launched["log_tail"][-1] == "The back end died, with exit code -9."


def test_a_failing_worker_thread_is_a_failed_run(tmp_path):
    launched = serve(tmp_path, "--workers", "2", prelude="serve.predictor = lambda *a: lambda x: 1 / 0")
    assert (launched["status"], "ZeroDivisionError" in launched["cause"]) == ("crashed", True)


@pytest.mark.parametrize("topology", [Topology(1, 2), Topology(2, 1)], ids=str)
def test_a_dying_rank_is_a_failed_run(tmp_path, topology):
    script = f"""
        import time, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank():
            {NOTE_PID}
        time.sleep(600)
    """
    kill_midway(
        tmp_path,
        lambda: run(tmp_path, script, argv=["torchrun", "train.py"], topology=topology, share_import=True),
    )


def test_a_command_that_ignores_its_topology_is_no_evidence(tmp_path):
    launched = run(
        tmp_path,
        TRAIN.replace("import settings", "").replace("settings.LR", "0.1"),
        topology=Topology(1, 2),
        share_import=True,
    )
    assert (launched["status"], "1n2g has 2 ranks, and 1 trained" in launched["cause"]) == ("misplaced", True)


def test_what_slurm_has_and_what_it_is_asked_for():
    listing = (
        "a|64|gpu:a100:4(S:0,1),gpu:t4:2\na|64|gpu:a100:4(S:0,1),gpu:t4:2\nb|8|(null)\nc|8|mps:9,gpu:8\n"
    )
    assert parse_nodes(listing) == [Node(64, 6), Node(8, 0), Node(8, 8)]
    job = Job([], 1, device="cuda", topology=Topology(2, 8), gpus=8, threads=3)
    asked = slurm_resources([job], timed=True)
    assert [asked[key] for key in ("slurm_extra", "nodes", "gres", "cpus_per_task")] == [
        "--exclusive",
        2,
        "gpu:8",
        24,
    ]
    assert slurm_resources([Job([], 1)], timed=False) == {"cpus_per_task": 1}
    assert slurm_resources([Job([], 1, device="cuda", gpus=8, threads=2)], False)["cpus_per_task"] == 16


@pytest.mark.parametrize(
    "preset", sorted(REPOSITORY.glob("workflow/presets/*gpu*")), ids=lambda path: path.stem
)
def test_every_gpu_preset_dry_runs(tmp_path, preset):
    output = Project(tmp_path, "").snakemake(
        "report", "--dry-run", "--workflow-profile", "none", "--configfile", str(preset)
    )
    assert "rule verify_case" in output
