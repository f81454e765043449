"""Publishing a report, and the stored formats of every version."""

import json

import pytest
from jobs import REPOSITORY
from projects import Project
from records import record, stored, timed, verdict

from samestep.baselines import content
from samestep.baselines.content import DamageError, decode
from samestep.common.files import to_json
from samestep.judge.replication import replicate
from samestep.publishing import bundle
from samestep.publishing.bundle import rebuild

CONFIG = """
    share_import: true
    suites:
      s:
        command: python train.py
        env: {API_TOKEN: "{secret}"}
        steps: 3
        reference: {secret: hush-hush-1}
        candidates: {same: {secret: hush-hush-2}}
"""
STORED = REPOSITORY / "tests/stored"


@pytest.mark.slow
def test_a_later_clone_rebuilds_and_measures_again(tmp_path):
    origin = Project(tmp_path / "origin", CONFIG)
    origin.edit("train.py", "print(", "print(os.environ['API_TOKEN'], ")
    assert "Nothing was published: this project has no commit" in origin.snakemake(
        "publish", "--config", "name=v1", code=1
    )
    origin.commit()
    assert "Published published/reports/v1.zip.dvc" in origin.snakemake("publish", "--config", "name=v1")
    origin.edit("settings.py", "0.1", "0.2")
    origin.commit()
    origin.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")

    assert "6 of 6 files were rebuilt from the records, byte for byte" in clone.call(
        "samestep", "rebuild", "v1"
    )
    rebuilt = clone.root / "results/published/v1"
    for name in ("report.json", "report.md", "report.html", "plots/losses.1.svg"):
        assert (rebuilt / name).read_bytes() == (origin.root / "results" / name).read_bytes()
    assert (rebuilt / "logs/s/default/same.log").read_text().startswith("<hidden> arguments")

    assert "PASS: 3 hold, 0 differ" in clone.call("samestep", "remeasure", "v1")
    assert "FAIL: 1 hold, 2 differ" in clone.call("samestep", "remeasure", "v1", "--rev", "HEAD", code=1)
    assert clone.git("status", "--porcelain") == ""


def standings(old, new):
    sides = [{"run": case.sides[-1]} for case in (old, new)]
    return {figure.name: figure.standing for figure in replicate(*sides).figures}


@pytest.mark.parametrize(
    ("relatives", "standing"),
    [
        ([1.2, 1.21] * 3, "holds"),
        ([1.0, 1.01] * 3, "differs"),
        ([0.6, 2.0] * 3, "inconclusive"),
        ([1.2], "inconclusive"),
    ],
)
def test_a_speed_up_holds_only_if_it_is_shown_again(relatives, standing):
    old, new = (
        timed(verdict(record(), record()), each, at_least=1) for each in ([1.19, 1.22] * 3, relatives)
    )
    assert standings(old, new)["relative speed"] == standing


def test_the_same_losses_do_not_hold_beside_other_final_weights():
    assert standings(verdict(record()), verdict(record(weights="other"))) == {"losses": "differs"}


def test_a_baseline_check_or_a_gate_that_fails_now_differs():
    old, new = (verdict(record(), baselines=stored(each)) for each in (record(), record([3.0, 2.5, 1.0])))
    assert standings(old, new) == {"losses": "holds", "baseline check": "differs"}
    old, new = (
        timed(verdict(record(), record(peak_resident_bytes=size << 20)), [1.2, 1.21] * 3, memory_mib=100)
        for size in (90, 110)
    )
    assert [standings(old, new)[name] for name in ("relative speed", "memory_mib gate")] == [
        "holds",
        "differs",
    ]


@pytest.mark.slow
def test_remeasuring_sees_a_larger_last_update_and_a_logs_other_steps(tmp_path):
    config = r"""
        share_import: true
        suites:
          trained: {command: python train.py, steps: 3}
          logged: {log: loss.csv}
    """
    project = Project(tmp_path, config)
    project.write("loss.csv", "step,loss\n1,4.0\n2,3.0\n3,2.0\n4,1.0\n")
    project.commit()
    project.snakemake("publish", "--config", "name=v1")
    project.write("loss.csv", "step,loss\n1,4.0\n20,3.0\n30,2.0\n40,1.0\n")
    project.edit(
        "train.py",
        "    optimizer.step()",
        "    optimizer.param_groups[0]['lr'] *= 100 if step == 2 else 1\n    optimizer.step()",
    )
    project.commit()
    output = project.call("samestep", "remeasure", "v1", "--rev", "HEAD", code=1)
    assert "diverged from the published run in the weights after step 3" in output
    assert "0 hold, 1 differ, 1 are inconclusive" in output


def test_two_crashes_are_no_replication():
    assert standings(*[verdict(record(status="crashed"))] * 2) == {"run": "inconclusive"}


def test_other_losses_on_another_machine_are_inconclusive_without_a_baseline():
    assert standings(
        verdict(record()), verdict(record([3.0, 2.0, 1.1], torch="2.0"), baselines=stored())
    ) == {"losses": "inconclusive"}


@pytest.mark.parametrize("file", sorted(STORED.glob("baseline-*.json")), ids=lambda file: file.name)
def test_a_baseline_of_each_format_version_opens_whole(file):
    fields = json.loads(file.read_bytes())
    opened = decode(file.read_bytes())
    del fields["seal"]
    if fields.pop("format_version") == 1:
        trace, driven = fields.pop("trace"), opened.traces[0].sketches
        assert driven.losses.tolist() == [step["loss"] for step in trace["steps"]]
        assert driven.ranks[0].weights.keys() == trace["parameters"].keys()
        assert opened.traces[1].distance.gradients.by_tensor.keys() == trace["noise"]["gradients"].keys()
    assert holds(json.loads(to_json(opened.model_dump())), fields)


@pytest.mark.parametrize("file", sorted(STORED.glob("published-*.zip")), ids=lambda file: file.name)
def test_a_published_report_of_each_format_version_opens_whole(file, tmp_path):
    published = bundle.unpack(file.read_bytes())
    assert holds(
        json.loads(to_json(published.report().model_dump())), json.loads(published.files["report.json"])
    )
    rebuild(published, tmp_path)
    assert {
        name: bundle.sha256((tmp_path / name).read_bytes()) for name in published.manifest.rendered
    } == published.manifest.rendered


def holds(opened, stored):
    """Later versions may add fields."""
    if isinstance(stored, dict):
        return all(name in opened and holds(opened[name], value) for name, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def test_the_current_versions_have_their_fixtures():
    assert (STORED / f"baseline-{content.FORMAT_VERSION}.json").exists()
    assert (STORED / f"published-{bundle.FORMAT_VERSION}.zip").exists()


def test_a_newer_report_and_one_that_would_escape_its_folder_are_refused():
    known = bundle.unpack((STORED / "published-1.zip").read_bytes())
    newer = bundle.Bundle(known.manifest.model_copy(update={"format_version": 99}), known.files)
    with pytest.raises(DamageError, match=r"format version 99.*Upgrade samestep"):
        bundle.unpack(bundle.pack(newer))
    with pytest.raises(DamageError, match="outside its folder"):
        bundle.unpack(bundle.pack(bundle.Bundle(known.manifest, {**known.files, "../x": b""})))
