"""A repository that an earlier release made opens whole, and gets the answers that the release gave.

tests/stored/make_release.py made each repository and wrote those answers down. The repositories keep
their release's Snakefile and profile, as a user's does after an upgrade.
"""

import json
import re

import pytest
from jobs import REPOSITORY
from releases import QUESTIONS, Repository, answer, config_keys

BUNDLES = sorted((REPOSITORY / "tests/stored").glob("release-*.bundle"))
TRAINING = ["compare", "bisect", "remeasure"]
# For what does not depend on the format of the stored files.
newest_only = pytest.mark.parametrize("bundle", BUNDLES[-1:], ids=lambda bundle: bundle.stem)
older_are_slow = pytest.mark.parametrize(
    "bundle",
    [*(pytest.param(each, marks=pytest.mark.slow) for each in BUNDLES[:-1]), BUNDLES[-1]],
    ids=lambda bundle: bundle.stem,
)


@pytest.fixture(params=BUNDLES, ids=lambda bundle: bundle.stem)
def bundle(request):
    return request.param


@pytest.fixture
def released(bundle):
    return json.loads(bundle.with_suffix(".json").read_text())


@pytest.fixture
def repository(bundle, tmp_path):
    Repository(tmp_path).git("clone", "--quiet", bundle, "clone")
    return Repository(tmp_path / "clone")


def missing(then, now):
    """The names that were released and are gone. Later versions may add others."""

    def names(groups):
        return {(key, name) for key, each in groups.items() for name in _words(each)}

    return sorted(names(then) - names(now))


def _words(names):
    return names.split() if isinstance(names, str) else names


def assert_same(then, now, may_round_otherwise=()):
    for path in may_round_otherwise:
        if (then["verdicts"][path], now["verdicts"][path]) == ("identical", "equivalent"):
            now["verdicts"][path] = "identical"
    assert {path: now["verdicts"].get(path) for path in then["verdicts"]} == then["verdicts"]
    assert now["exit_code"] == then["exit_code"]
    assert missing(then["fields"], now["fields"]) == []


def on_another_machine(repository):
    """The verdicts against baselines from another processor or torch, whose last bits may differ."""

    def machine(record):
        return {**(record["fingerprint"] or {}), "git": None}

    return [
        f".cases[{case['suite']}/{case['name']}].sides[{side['name']}].against_baseline.verdict"
        for case in repository.report()["cases"]
        for side in case["sides"]
        if side["baseline"] and machine(side["baseline"]["record"]) != machine(side["record"])
    ]


@older_are_slow
def test_the_report_gives_the_same_verdicts_and_notices_an_edit(repository, released):
    if "report after a harmless edit" not in released["answers"]:  # Its baselines hold only the first steps.
        repository.snakemake("report", code=1)
        assert repository.report()["outcome"] == "inconclusive"
        assert repository.sides()["flags/foreach"]["against_baseline"]["reason"] == "baseline_incomplete"
        repository.snakemake("update_baselines")
        repository.commit()
    repository.snakemake("report")
    then = released["answers"]["report"]
    assert_same(then, answer(0, repository.report()), on_another_machine(repository))
    assert repository.sides()["revision/current"]["against_reference"]["reason"] == "accepted"
    assert "learns faster" in (repository.root / "results/comment.md").read_text()
    assert repository.git("status", "--porcelain") == ""

    if then := released["answers"].get("report after a harmless edit"):
        repository.round_otherwise()
        repository.snakemake("report", "--config", "suite=dropout")
        assert_same(then, answer(0, repository.report()))

    repository.break_training()
    repository.snakemake("report", code=1)
    assert_same(released["answers"]["report after an edit"], answer(1, repository.report()))


def test_the_baselines_and_logs_open_whole(repository, released):
    documents, config = {}, (repository.root / "config.yaml").read_text()
    for name in [name for name in QUESTIONS if name in released["answers"] and name not in TRAINING]:
        code, documents[name] = repository.ask(name)
        assert_same(released["answers"][name], answer(code, documents[name]))
    reasons = {
        each["run"]: [version["reason"] for version in each["versions"]]
        for each in documents["baselines history"]["history"]
    }
    assert reasons["flags/default/foreach"] == [None, "raised the learning rate"]
    assert reasons["nightly/default/reference"] == [None, "cleaned the data"]
    assert len(documents["baselines list"]["baselines"]) == len(reasons) == 6 + ("dropout" in config)
    assert documents["baselines prune"]["files"] == []


def test_the_published_report_is_rebuilt(repository, released):
    repository.call("samestep", "rebuild", "v1")
    folder = repository.root / "results/published/v1"
    report = json.loads((folder / "report.json").read_text())
    assert_same(released["answers"]["report"], answer(0, report))
    assert "learns faster" in (folder / "report.html").read_text()
    assert (folder / "config.yaml").read_bytes() == (repository.root / "config.yaml").read_bytes()


@older_are_slow
def test_the_published_report_holds_when_it_is_measured_again(repository, released):
    then, (code, document) = released["answers"]["remeasure"], repository.ask("remeasure")
    now = answer(code, document)
    # On another machine, no baseline links the old revision's last bits to the published ones.
    for each in document["figures"]:
        if (each["run"], each["standing"]) == ("revision/default/reference", "inconclusive"):
            assert "no baseline" in each["note"]
            then["verdicts"][f".figures[{each['run']}/{each['name']}].standing"] = "inconclusive"
            then["verdicts"][".outcome"], then["exit_code"] = "inconclusive", 3
    assert_same(then, now)


@newest_only
@pytest.mark.parametrize("name", ["compare", "bisect"])
def test_a_command_that_trains_gives_the_same_answer(repository, released, name):
    assert_same(released["answers"][name], answer(*repository.ask(name)))


def test_every_released_command_flag_target_key_and_field_still_exists(repository, released):
    assert missing(released["flags"], repository.flags()) == []
    assert missing(released["schema"], repository.schema_fields()) == []
    now = {"targets": repository.call("snakemake", "--list-rules"), **config_keys(REPOSITORY)}
    assert missing({kind: released[kind] for kind in now}, now) == []


@newest_only
def test_branches_that_update_other_baselines_merge_cleanly(repository):
    for suite, files in {"logs": "logs/*-?.csv", "nightly": "logs/nightly.csv"}.items():
        repository.git("switch", "--quiet", "--create", suite, "main")
        for file in repository.root.glob(files):
            file.write_text(re.sub(r"(?m)^5,", "5,1", file.read_text()))
        repository.snakemake("update_baselines", "--config", f"suite={suite}", f"accept=new {suite}")
        repository.commit()
    repository.git("merge", "--no-edit", "logs")

    repository.snakemake("report", "--config", "suite=logs,nightly")
    assert {
        run: (side["outcome"], side["baseline"]["reason"]) for run, side in repository.sides().items()
    } == {
        "logs/reference": ("pass", "new logs"),
        "logs/new": ("pass", "new logs"),
        "nightly/reference": ("pass", "new nightly"),
    }
    repository.call("samestep", "baselines", "verify", "--history")
    assert repository.git("status", "--porcelain") == ""
