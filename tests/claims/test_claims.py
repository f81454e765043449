import json
import shutil
import subprocess

import pytest
import yaml
from corpus import CORPUS, MANIFEST, needs_corpus
from jobs import REPOSITORY
from projects import Project
from samples import sample, written

from samestep.claims.check import check_all
from samestep.claims.verdicts import verdict_of
from samestep.common.errors import UserError

SHIPPED = "workflow/claims/*.yaml"
CLAIM = """
title: "<b>Ours</b>"
source: a | paper
logs: {folder: logs}
defaults: {files: "*.log", runs: 2, metric: loss}
figures:
  last: {published: 4.86, reduce: last}
"""


def verdicts(report):
    return {
        f"{claims.file}: {each.name}": each.verdict for claims in report.claims for each in claims.figures
    }


def exceptions(report):
    return {name: verdict for name, verdict in verdicts(report).items() if verdict != "reproduced"}


@pytest.mark.parametrize(
    ("published", "computed", "verdict"),
    [
        ("1.20", 1.204, "reproduced"),
        ("1.20", 1.195, "reproduced"),
        ("1.20", 1.209, "truncated"),
        ("-1.20", -1.209, "truncated"),
        ("1.20", 1.21, "different"),
        ("1.20", 1.194, "different"),
        ("1.2e3", 1240, "reproduced"),
        ("1.20", float("nan"), "different"),
    ],
)
def test_a_figure_is_judged_at_its_printed_precision(published, computed, verdict):
    assert verdict_of(published, computed) == verdict


@needs_corpus
def test_the_shipped_claims_get_the_manifests_verdicts_until_a_log_is_altered(tmp_path):
    shutil.copytree(CORPUS, tmp_path / "corpus", copy_function=shutil.copyfile)
    known = {
        "bert.yaml: fp16, 8 GPU": "truncated",
        "megatron.yaml: base_n16_dp1_tp4_pp16": "different",
    }
    report = check_all(REPOSITORY, [SHIPPED], str(tmp_path / "corpus"), print)
    assert (report.outcome, exceptions(report), len(verdicts(report))) == ("pass", known, 73)
    log = tmp_path / "corpus/torchtitan/qwen3-14b-b200/run46.log"
    log.write_bytes(log.read_bytes().replace(b"8,489", b"8,499"))
    report = check_all(REPOSITORY, [SHIPPED], str(tmp_path / "corpus"), print)
    altered = {"torchtitan.yaml: run46 tokens a second": "different"}
    assert (report.outcome, exceptions(report)) == ("fail", known | altered)


def repository(folder):
    for words in (["init"], ["add", "."], ["commit", "-m", "logs"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


@needs_corpus
@pytest.mark.slow
def test_the_shipped_claims_find_their_logs_in_a_repository_laid_out_as_the_real_ones(tmp_path):
    for entry in (entry for entry in MANIFEST if entry["commit"] and entry["path"][-1] != "/"):
        if entry["published"] or entry["path"].startswith(("modded", "mlperf")):
            written(
                tmp_path / "upstream",
                (CORPUS / entry["path"]).read_bytes(),
                entry["source_path"].replace("*", ""),
            )
    origin = {"git": (tmp_path / "upstream").as_uri(), "commit": repository(tmp_path / "upstream")}
    for file in REPOSITORY.glob(SHIPPED):
        claims = yaml.load(file.read_text(), yaml.BaseLoader)
        written(tmp_path, yaml.dump(claims | {"logs": claims["logs"] | origin}), file.name)
    assert sorted(exceptions(check_all(tmp_path, ["*.yaml"], None, print)).values()) == [
        "different",
        "truncated",
    ]


def test_reproduce_fetches_once_pins_with_dvc_and_says_when_logs_are_gone(tmp_path):
    for name in ("a.log", "b.log"):
        written(tmp_path / "upstream/logs", sample("llmc"), name)
    origin = f"git: {(tmp_path / 'upstream').as_uri()}, commit: {repository(tmp_path / 'upstream')}, folder:"
    project = Project(tmp_path / "p", "claims: claim.yaml\nsuites: {s: {command: python train.py}}")
    project.write("claim.yaml", CLAIM.replace("folder:", origin))
    assert "PASS: of 1 figure, 1 reproduced." in project.snakemake("reproduce")
    assert r"## \<b\>Ours\</b\>" in (project.root / "results/reproduction.md").read_text()
    [log] = project.root.glob("published/*/a.log")
    project.commit()
    assert project.git("ls-files", "published").count("a.log") == 1
    log.unlink()
    project.call("dvc", "pull", f"{log.relative_to(project.root)}.dvc")
    (tmp_path / "upstream").rename(tmp_path / "gone")
    assert check_all(project.root, ["claim.yaml"], None, print).outcome == "pass"
    log.write_text(sample("llmc", [1.0]))
    assert "logs unavailable" in project.snakemake("reproduce", code=1)
    project.snakemake("reproduce", "--config", "strict=false")
    assert json.loads((project.root / "results/reproduction.json").read_text())["outcome"] == "inconclusive"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "reproduced"),
        ("runs: 2", "runs: 3", "unavailable"),
        ("metric: loss", "metric: accuracy", "different"),
        ("4.86, reduce: last", "5.500, first_step: 2, skip: 1, last_step: 4", "reproduced"),
    ],
)
def test_a_local_folder(tmp_path, old, new, expected):
    for name in ("a.log", "b.log"):
        written(tmp_path / "logs", sample("llmc"), name)
    written(tmp_path, CLAIM.replace(old, new), "c.yaml")
    assert verdicts(check_all(tmp_path, ["c.yaml"], None, print)) == {"c.yaml: last": expected}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reduce:", "reduse:", "c.yaml:7: figures.last.reduse is not a known key. Did you mean reduce?"),
        ("4.86", "4.86%", "must be the number as it was printed"),
        ("*.log", "../*.log", "inside the logs' folder"),
        ("folder: logs", "git: x, commit: main", "all 40 digits"),
        ("reduce: last", "ratio_to: last", "no ratio itself"),
        ("reduce: last", "aggregate: t_test", "`below` together"),
    ],
)
def test_a_broken_claims_file_is_refused(tmp_path, old, new, message):
    written(tmp_path, CLAIM.replace(old, new), "c.yaml")
    with pytest.raises(UserError) as raised:
        check_all(tmp_path, ["c.yaml"], None, print)
    assert message in str(raised.value)


def test_a_mean_is_stated_over_the_runs_that_one_file_holds(tmp_path):
    runs = ("step 1 loss 9.0\nstep 2 loss 5.0\n" + f"step 3 loss {last}\n" for last in (1.0, 2.0, 4.5))
    (tmp_path / "all.log").write_text("".join(runs))
    figure = "{published: 2.50, files: all.log, metric: loss, reduce: last, runs: %d}"
    (tmp_path / "a.yaml").write_text(
        f"{{title: a, source: b, figures: {{c: {figure % 3}, d: {figure % 4}}}}}"
    )
    right, wrong = check_all(tmp_path, ["a.yaml"], None, print).claims[0].figures
    assert (right.verdict, wrong.verdict, "holds 3 runs" in wrong.note) == ("reproduced", "unavailable", True)
