"""Real runs under the profiler, and a made-up trace of a GPU."""

import functools
import gzip
import json

import pytest
import torch
from jobs import REPOSITORY, TORCHRUN, run

from samestep.measure.profiling import counting
from samestep.probe import process
from samestep.probe.profiling.places import PREFIX, Place
from samestep.probe.profiling.timeline import Timeline
from samestep.records.work import Cost, Profile, Site, Work, extract_profile
from samestep.verify.speed.causes import explain
from samestep.verify.work import compare_work

SCRIPT = REPOSITORY / "tests/scripts/working.py"


def line_of(comment):
    return f"working.py:{next(i for i, line in enumerate(SCRIPT.open(), 1) if comment in line)}"


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    @functools.cache
    def profile(words):
        folder, program = tmp_path_factory.mktemp("profiled"), TORCHRUN if "ranks" in words else ["python"]
        fields = counting(keep_as=folder / "trace.gz")
        made = run(folder, None, [*program, str(SCRIPT), *words.split()], share_import=True, **fields)
        found = extract_profile(made)
        assert found, made["log_tail"]
        assert json.loads(gzip.decompress((folder / "trace.gz").read_bytes()))["traceEvents"]
        return found, made["log_tail"]

    return profile


def test_counters_repeat_and_count_both_micro_batches(profiled):
    (one, _), (other, printed) = profiled(""), profiled("says-flops")
    assert one.work == other.work
    assert (one.work.samples, one.work.tokens, one.work.counts["host_syncs"]) == (8, 48, 0)
    # torch's own counter takes the gradient of a grouped convolution's weight for an ungrouped one's.
    ungrouped = 2 * 4 * 3 * 8 * 4 * 3
    assert one.work.counts["flops"] == 2 * (int(next(filter(str.isdigit, printed))) - ungrouped)
    attention = profiled("attends")[0].work.counts["flops"] - one.work.counts["flops"]
    assert attention == 2 * 7 * (2 * 4 * 6 * 6 * 8)


@pytest.mark.parametrize(
    ("both", "change", "counter", "comment"),
    [("", "reads", "host_syncs", "The read"), ("compiled", "break", "graph_breaks", "The break")],
)
def test_more_work_is_found_at_its_line(profiled, both, change, counter, comment):
    old, new = (profiled(words)[0].work for words in (both, f"{both} {change}"))
    assert (old.counts[counter], new.counts[counter]) == (0, 1)
    found = compare_work(old, new, [counter], "it")
    assert (found.verdict, f"New at {line_of(comment)}." in " ".join(found.details)) == ("diverged", True)
    assert compare_work(new, old, [counter], "it").agrees
    assert compare_work(old, new, ["flops"], "it").agrees
    assert compare_work(old, None, [counter], "it").verdict == "inconclusive"


@pytest.mark.parametrize(
    ("change", "name", "phase", "comment"),
    [
        ("copy", "aten::copy_", "forward", "The copy"),
        ("slow-loader", "DataLoader", "data", "slow-loader"),
        ("slow-batch", "loading data", "data", "slow-batch"),
        ("sorts", "aten::sort", "rest", "The sort"),
        ("many-reads", "synchronisation", "rest", "Many reads"),
        ("tenth", "Python", "rest", "The pause"),
    ],
)
def test_the_first_cause_is_the_planted_one(profiled, change, name, phase, comment):
    old, new = profiled("")[0], profiled(change)[0]
    slower, faster = explain(old, new, 0.01), explain(new, old, -0.01)
    for first in (slower.causes[0], faster.causes[0]):
        assert (first.name, first.phase, first.source) == (name, phase, line_of(comment))
    assert sum(slower.phases.values()) == pytest.approx(0.01)
    assert explain(old, new, -0.01) is None
    shown = sum(explain(old, new, None).phases.values())
    assert explain(old, new, 3 * shown).causes[0].name == "not seen in the profile"


@pytest.mark.parametrize("how", ["", "reentrant"])
def test_a_forward_that_runs_again_is_called_recomputation(profiled, how):
    first = explain(profiled("checkpointed")[0], profiled(f"checkpointed recomputes {how}")[0], 0.02).causes[
        0
    ]
    assert (first.name, first.phase) == ("recomputation", "backward")


def test_on_a_gpu_the_idling_after_a_new_wait_is_blamed_on_it():
    def profile(syncs, idle, *more):
        sites = {"host_syncs": [Site(source="train.py:9", line=9, count=syncs)]}
        costs = [Cost("aten::mm", "forward", "", "train.py:1", 1, 10 + idle, 5, idle / (10 + idle)), *more]
        return Profile(
            work=Work(counts={"host_syncs": syncs, "graph_breaks": 0}, sites=sites), costs=costs, gpu="H100"
        )

    waiting = profile(1, 3, Cost("aten::item", "rest", "", "train.py:9", 9, 0.01, 1, 1))
    [cause] = explain(profile(0, 0.1), waiting, 2.91).causes
    assert (cause.name, cause.source, cause.seconds) == ("synchronisation", "train.py:9", pytest.approx(2.91))


@pytest.mark.parametrize("step", ["forward", "batch"])
def test_samples_are_counted_without_an_optimizer_too(tmp_path, step):
    made = run(tmp_path, None, ["python", str(SCRIPT)], share_import=True, step=step, **counting())
    assert (extract_profile(made).work.samples, extract_profile(made).work.tokens) == (4, 24)


@pytest.mark.slow
def test_samples_are_those_of_all_ranks(profiled):
    work = profiled("ranks")[0].work
    assert (work.samples, work.counts["collectives"]) == (16, 2)


def test_a_kernel_is_charged_to_its_operator_and_an_idle_device_to_the_host():
    def event(name, start, length=0, cat="cpu_op", tid=1, **args):
        args = {key.replace("_", " "): value for key, value in args.items()}
        return {"name": name, "ts": start * 1e6, "dur": length * 1e6, "cat": cat, "tid": tid, "args": args}

    places = {"a": Place("forward", "head", "train.py:1"), "b": Place("backward", "", "train.py:2")}
    events = [
        *(event(PREFIX + name, at) for name, at in [("step", 0), ("a", 0.5), ("b", 3), ("step", 20)]),
        event("aten::mm", 1, 1, External_id=7, Sequence_number=5),
        event("gemm", 2, 8, "kernel", tid=99, External_id=7),
        event("autograd::engine::evaluate_function: MmBackward0", 11, 4, tid=2, Sequence_number=5),
        event("aten::item", 12, 2, tid=2),
        event("cudaStreamSynchronize", 12.5, 1, "cuda_runtime", tid=2),
    ]
    timeline = Timeline(events, places)
    seconds = {(name, *place[:2]): seconds for name, place, seconds, *_ in timeline.costs()}
    assert (seconds["aten::mm", "forward", "head"], seconds["aten::item", "backward", "head"]) == (9, 2)
    assert (sum(seconds.values()), timeline.counters.totals["host_syncs"]) == (20, 1)


def test_a_reset_does_not_hide_a_peak_of_gpu_memory(monkeypatch):
    held = {"peak": 900}
    monkeypatch.setattr(
        torch._C, "_cuda_resetPeakMemoryStats", lambda _: held.update(peak=100), raising=False
    )
    monkeypatch.delattr(torch._C, "_accelerator_resetPeakStats", raising=False)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: held["peak"])
    monkeypatch.setattr(process, "_earlier_peaks", {})
    process.keep_peaks()
    torch.cuda.reset_peak_memory_stats(0)
    assert (held["peak"], process.peak_memory(torch.device("cuda:0"))["cuda_bytes"]) == (100, 900)
