import sys
import textwrap

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jobs import REPOSITORY

from samestep.common.errors import UserError
from samestep.config import template
from samestep.config.load import load
from samestep.config.matrix import cell_name


@pytest.fixture
def configure(tmp_path):
    def configure(text, **options):
        (tmp_path / "train.py").touch()
        content = textwrap.dedent(text).encode() if isinstance(text, str) else text
        (tmp_path / "config.yaml").write_bytes(content)
        return load(tmp_path, None, options)

    return configure


def suite(*lines, command="python train.py"):
    return f"suites:\n  s:\n    command: {command}\n" + "".join(f"    {line}\n" for line in lines)


def commands(request):
    return [side.job.argv[2:] for case in request.cases for side in case.sides]


def test_a_matrix_with_exclusions_gives_each_side_its_command(configure):
    request = configure("""
        device: cpu
        suites:
          s:
            command: python train.py {batch} {mode} {device} {steps} {flags}
            matrix: {batch: [16, 8], mode: [a, b]}
            exclude: {batch: 8, mode: b}
            samples_per_step: "{batch} * 2"
            steps: 4
            reference: {flags: ""}
            candidates:
              fused: {flags: [--fused, "{batch}"]}
    """)
    assert [case.name for case in request.cases] == ["batch-16+mode-a", "batch-16+mode-b", "batch-8+mode-a"]
    assert commands(request)[-2:] == [["8", "a", "cpu", "4"], ["8", "a", "cpu", "4", "--fused", "8"]]
    assert [case.sides[1].samples_per_step for case in request.cases] == [32, 32, 16]


@pytest.mark.parametrize("name", ["resume", "remedies", "follow_seconds", "work"])
def test_a_variable_may_have_the_name_of_a_newer_key(configure, name):
    sides = f'reference: {{{name}: ""}}', f"candidates: {{new: {{{name}: --on}}}}"
    request = configure(suite(*sides, command=f"python train.py {{{name}}}"))
    assert commands(request) == [[], ["--on"]]
    assert [side.resumed for side in request.cases[0].sides] == [None, None]


@pytest.mark.parametrize(
    ("typed", "count"), [("true", 7), ("off", 0), ("Host syncs", 1), ("[FLOPs, graph-breaks]", 2)]
)
def test_the_counters_to_gate_can_be_typed_in_any_way(configure, typed, count):
    assert len(configure(suite(f"work: {typed}")).cases[0].work) == count


def test_values_reach_the_command_as_typed(configure):
    values = ["1e-3", "0.10", "off", "010", "None", "12:30", "2026-01-01"]
    request = configure(suite(f"matrix:\n      v: [{', '.join(values)}]", command="python train.py {v}"))
    assert commands(request) == [[value] for value in values]


def test_a_side_overrides_its_suite(configure, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/train.py").touch()
    new = f"new: {{python: '{sys.executable}', cwd: sub, env: {{B: 3}}, threads: 4}}"
    [case] = configure(suite("env: {A: 1, B: 2}", f"candidates: {{{new}}}")).cases
    old, new = (side.job for side in case.sides)
    assert (old.python, old.cwd, old.env, old.threads) == (None, ".", {"A": "1", "B": "2"}, 1)
    assert (new.python, new.cwd, new.env, new.threads) == (sys.executable, "sub", {"A": "1", "B": "3"}, 4)


def test_one_suite_runs_alone_although_another_lacks_its_script(configure):
    request = configure(suite() + "  t:\n    command: python absent.py\n", suite="s")
    assert [case.id for case in request.cases] == ["s/default"]
    assert request.command("update_baselines") == "snakemake --cores 8 update_baselines --config suite=s"


def test_auto_is_cpu_where_no_gpu_is_visible(configure):
    [case] = configure(suite("env: {CUDA_VISIBLE_DEVICES: ''}")).cases
    assert case.sides[0].job.device == "cpu"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_ends_are_read(configure, encoding):
    text = suite(command="python train.py é").replace("\n", "\r\n")
    assert commands(configure(text.encode(encoding))) == [["é"]]


TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"
BROKEN = {
    "config.yaml:4: suites.s.stpes is not a known key. Did you mean steps?": suite("stpes: 3"),
    "config.yaml:1: suits is not a known key. Did you mean suites?": "suits: {}",
    "config.yaml:5: suites.s.steps is given twice (first on line 4)": suite("steps: 3", "steps: 4"),
    "config.yaml:4: suites.s.steps must be a whole number, not 'many'.": suite("steps: many"),
    "config.yaml:4: suites.s.candidates must be a mapping": suite("candidates: [a]"),
    "config.yaml:3: suites.s.command uses {batch}, which neither the matrix nor the reference defines. "
    "Did you mean {batch_size}?": suite("matrix: {batch_size: 1}", command="python train.py {batch}"),
    "config.yaml:3: suites.s.command runs trian.py, which does not exist. Did you mean train.py?": suite(
        command="python trian.py"
    ),
    "runs the module absent.train, which": suite(command="python -m absent.train"),
    "runs absent, which is not on PATH": suite(command="absent"),
    "runs ./train.py, which is not executable": suite(command="./train.py"),
    "config.yaml:4: suites.s.matrix brings the config to 10,000,000,000 cases": suite(
        f"matrix: {{{', '.join(f'a{i}: {TEN}' for i in range(10))}}}"
    ),
    "matrix.a is never used": suite("matrix: {a: [1, 2]}"),
    "gives the case a-1 twice": suite("matrix: {a: [1, 1]}", command="python train.py {a}"),
    "exclude matches no case": suite("matrix: {a: [1]}", "exclude: {a: 2}", command="python train.py {a}"),
    "leaves no case": suite("matrix: {a: [1]}", "exclude: {a: 1}", command="python train.py {a}"),
    "new.flags is not a known key, and the side's command does not use": suite(
        "candidates: {new: {flags: --fused}}"
    ),
    "would be passed as one argument": suite("reference: {f: --lr 1}", command="python train.py {f}"),
    "holds the shell syntax '|'": suite(command="python train.py | tee log"),
    "inside a shell's -c": suite("matrix: {a: 1}", command="bash -c 'python train.py {a}'"),
    "Put variables under `env:`": suite(command="A=1 python train.py"),
    "cannot be split into words": suite(command="python train.py 'a"),
    "warmup must be less than steps": suite("steps: 2", "warmup: 2"),
    "compares nothing": suite("baseline: false"),
    "contradicts `numerics: identical`": suite("numerics: identical", "tolerance: 0.1", "candidates: {a: }"),
    "is not a usable name": suite("candidates: {../a: }"),
    "names the interpreter no/python": suite("python: no/python"),
    "names the folder nowhere": suite("cwd: nowhere"),
    "matches no file": suite("inputs: '*.bin'"),
    "samples_per_step must be a positive whole number": suite("samples_per_step: 0"),
    "config.yaml:2: not valid YAML": "suites:\n\ts: 1",
    "config.yaml:1: the config is empty": "",
    "nested more than": "suites: &a [*a]",
    "Save it as UTF-8": b"suites: \xff",
}


@pytest.mark.parametrize(("message", "text"), BROKEN.items(), ids=range(len(BROKEN)))
def test_a_broken_config_gets_one_line(configure, message, text):
    with pytest.raises(UserError) as error:
        configure(text)
    assert message in str(error.value)
    assert str(error.value).startswith("config.yaml")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": "t"}, "has no suite 't'"),
        ({"suit": "s"}, "Did you mean suite?"),
        ({"device": "tpu"}, "--config device: must be"),
        ({"accept": "true"}, "give the reason"),
    ],
)
def test_a_bad_option_is_refused(configure, options, message):
    with pytest.raises(UserError, match=message):
        configure(suite(), **options)


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


@given(TEXT)
def test_any_value_stays_inside_its_argument(value):
    words = template.split_command("run --a={v} {w} end")
    assert template.fill_words(words, {"v": value, "w": [value]}) == ["run", f"--a={value}", value, "end"]


@given(st.lists(st.dictionaries(st.sampled_from("ab"), TEXT | st.lists(TEXT)), min_size=2, max_size=2))
def test_cells_get_distinct_and_harmless_folder_names(cells):
    first, second = map(cell_name, cells)
    assert (first == second) == (cells[0] == cells[1])
    assert len(first) < 200
    assert "/" not in first
    assert first[0].isalnum()


KEYS = st.sampled_from(
    ["command", "matrix", "exclude", "reference", "candidates", "env", "steps", "a", "cwd"]
)
DATA = st.recursive(
    st.sampled_from([None, "", "python train.py {a}", "{a}", 3, -1, True, "'"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(st.dictionaries(KEYS, DATA, max_size=3))
def test_any_suite_gives_cases_or_a_placed_error(tmp_path_factory, keys):
    root = tmp_path_factory.mktemp("config")
    (root / "train.py").touch()
    (root / "config.yaml").write_text(yaml.dump({"suites": {"s": {"command": "python train.py", **keys}}}))
    try:
        outcome = load(root).cases[0].id
    except UserError as error:
        outcome = str(error)
    assert outcome.startswith(("s/", "config.yaml:"))


@pytest.mark.parametrize(("preset", "cases"), [("cpu", 44), ("gpu", 44), ("gpu-ddp", 44)])
def test_the_presets_hold_every_cell(preset, cases):
    request = load(REPOSITORY, REPOSITORY / f"workflow/presets/mixed-precision-{preset}.yaml")
    assert len({case.name for case in request.cases}) == len(request.cases) == cases


@pytest.mark.parametrize("size", ["cpu", "gpu"])
def test_the_presets_hold_all_speed_cases_and_share_the_error_rate(size):
    cases = load(REPOSITORY, REPOSITORY / f"workflow/presets/speed-stats-{size}.yaml").cases
    assert [case.sides[1].speed.intervals for case in cases] == [13] * 13


def test_speed_keys_add_up_from_suite_to_candidate_to_case(configure):
    text = suite(
        "matrix: {n: [1, 2]}",
        "speed: {margin: 0.05, per_case: [{when: {n: 2}, budget_ms: 30}]}",
        "candidates: {a: {}, b: {speed: {at_least: 0.5}}, c: {speed: false}}",
        command="python train.py {n}",
    )
    speeds = [side.speed for case in configure(text).cases for side in case.sides[1:]]
    assert [each and (each.margin, each.at_least, each.budget_ms) for each in speeds] == [
        *[(0.05, 1, None), (0.05, 0.5, None), None],
        *[(0.05, 1, 30), (0.05, 0.5, 30), None],
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["speed: true"], "has no candidate to time"),
        (["speed: {at_lest: 1}", "candidates: {a: }"], "Did you mean at_least"),
        (["speed: {per_case: {when: {n: 3}}}", "candidates: {a: }"], "per_case"),
        (["step_is: batch", "numerics: identical", "candidates: {a: }"], "needs an optimizer"),
        (["step_is: batch", "candidates: {a: {speed: false}}"], "is checked for nothing"),
    ],
)
def test_speed_keys_that_would_check_nothing_are_refused(configure, lines, message):
    with pytest.raises(UserError, match=message):
        configure(suite(*lines))


def test_steps_of_unequal_size_are_not_timed_against_each_other(configure):
    lines = ["samples_per_step: '{n}'", "speed: true", "reference: {n: 64}", "candidates: {a: {n: 32}}"]
    with pytest.raises(UserError, match="has 32 samples in a step and the reference 64"):
        configure(suite(*lines, command="python train.py {n}"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["log: a.log"], "stands in place of a command"),
        (["log_format: csv"], "needs `log`"),
        (["read_output: true", "log_format: nanogtp"], "Did you mean nanogpt"),
        (["read_output: true", "log_pattern: 'loss (.*)'"], "names no value"),
        (["speed: true", "reference: {log: a.log}", "candidates: {a: }"], "speeds cannot be compared"),
    ],
)
def test_log_keys_that_cannot_work_are_refused(configure, lines, message):
    with pytest.raises(UserError, match=message):
        configure(suite(*lines))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["topology: 2x4"], "such as 2n8g"),
        (["topology: [1n1g, 1n2g]"], "needs `samples_per_step`"),
        (["topology: 2n1g", "speed: true", "candidates: {a: }"], "take turns on one only"),
        (["topology: 1n1g", "gpus: 2"], "Remove `gpus`"),
        (["loopback: true"], "needs a `topology`"),
        (["sweep: {first: 8, last: 4}"], "below its `first`"),
        (["sweep: {first: 8, last: 16}"], "is never used"),
        (["sweep: {first: 8, last: 16}", "timed: false"], "must be true"),
        (["serving: true", "steps: 5"], "does not apply to a server"),
        (["serving: true", "speed: true", "candidates: {a: }"], "does not go with `speed`"),
    ],
)
def test_suite_keys_that_cannot_work_are_refused(configure, lines, message):
    with pytest.raises(UserError, match=rf"config.yaml:\d: .*{message}"):
        configure(suite(*lines))


def test_cases_are_selected_by_value_or_by_name(configure):
    text = suite("matrix: {a: [1, 2], b: [x, y]}", command="python train.py {a} {b}")
    assert commands(configure(text, case="b=y")) == [["1", "y"], ["2", "y"]]
    assert commands(configure(text, case="a-2+b-x")) == [["2", "x"]]
    with pytest.raises(UserError, match="matches no case"):
        configure(text, case="a=3")
