import ast
import importlib
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from jobs import REPOSITORY

FOLDER = REPOSITORY / "benchmarks/mutants"
SOURCE = """\
def rate(step, peak=0.5):
    if step < 4:
        return peak * (step + 1) / 4
    if step > 1000:
        return 12345 - step
    left = max(0.1, 1 - step / 20)
    left *= round(number=0.91, ndigits=1)
    return peak * left if step % 2 else left / 3
"""
EXECUTED = dict.fromkeys([2, 3, 4, 6, 7, 8], 1)


@pytest.fixture
def load(monkeypatch):
    """Imports a module of the benchmark. Their names are common words, so they are forgotten afterwards."""
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module
    for file in FOLDER.glob("*.py"):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]


def edits(load, editors, seed=0):
    rng = random.Random(seed)
    return [
        each for _ in range(150) if (each := load("sites").edit(ast.parse(SOURCE), EXECUTED, editors, rng))
    ]


def rates(source):
    exec(source, namespace := {"torch": pytest.importorskip("torch")})
    return [namespace["rate"](step) for step in range(20)]


def test_a_seed_gives_the_same_mutants_of_every_kind(load):
    mutations = load("mutations").MUTATIONS
    made = edits(load, mutations)
    assert made == edits(load, mutations) != edits(load, mutations, seed=1)
    assert {each.kind for each in made} == set(mutations)


def test_only_lines_that_ran_are_mutated(load):
    for each in edits(load, load("mutations").MUTATIONS):
        compile(each.source, "mutant", "exec")
        assert each.source != SOURCE
        assert "return 12345 - step" in each.source


def test_rewrites_keep_the_values(load):
    made = edits(load, load("rewrites").REWRITES)
    assert len({each.kind for each in made}) == 5
    assert all(rates(each.source) == rates(SOURCE) for each in made)


def test_a_librarys_function_is_replaced_under_the_names_it_was_imported_by(tmp_path):
    (tmp_path / "function.py").write_text("def dumps(obj, *, indent=7):\n    return obj * indent\n")
    (tmp_path / "script.py").write_text("import sys\nfrom json import dumps\nprint(dumps(2), sys.argv)")
    argv = [sys.executable, FOLDER / "with_function.py", "json", "function.py", "script.py", "--flag"]
    assert subprocess.check_output(argv, cwd=tmp_path, text=True) == "14 ['script.py', '--flag']\n"


@pytest.mark.parametrize(
    ("ordinary", "in_float64", "kind"),
    [(0, 0, "keeps"), (1e-3, 1e-3, "changes"), (1e-3, 1e-12, "left out"), (1e-8, 1e-8, "left out")],
)
def test_a_difference_changes_the_training_only_if_float64_shows_it(load, ordinary, in_float64, kind):
    def side(ordinary, in_float64):
        def run(float64=False, jitter=0):
            weight = 1 + jitter + (in_float64 if float64 else ordinary)
            values = {"weights": {"0": np.array([weight])}}
            return load("outcome").Outcome("", [1.0] * 10, json.dumps(weight), values)

        return run

    assert load("truth").decide(side(0, 0), side(ordinary, in_float64), has_scaler=False).kind == kind


def test_each_array_has_its_own_noise(load):
    def side(first, second):
        def run(float64=False, jitter=0):
            weights = {"calm": np.array([1 + first + jitter]), "wild": np.array([1 + second + 1e4 * jitter])}
            return load("outcome").Outcome("", [1.0] * 10, str((first, second)), {"weights": weights})

        return run

    kinds = [load("truth").decide(side(0, 0), side(*each), False).kind for each in [(0, 3e-3), (1e-4, 3e-3)]]
    assert kinds == ["left out", "changes"]
