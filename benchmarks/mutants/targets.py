"""The source that may be mutated: a script, or one function of a library that the script called."""

import ast
import functools
import random
import re
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

_PACKAGES = Path(sysconfig.get_path("purelib"))
# A family is drawn by its weight before a function is, so that large modules do not crowd out small ones.
LIBRARIES = {
    r"torch/optim/(?!lr_scheduler|optimizer|swa_utils)\w+": 3,
    r"torch/optim/(lr_scheduler|swa_utils)|transformers/optimization": 3,
    r"torch/nn/(functional|init|modules/(?!module|container)\w+)|torch/distributions/categorical": 3,
    r"torch/nn/utils/(clip_grad|rnn)|torch/amp/grad_scaler": 2,
    r"torch/utils/data/(sampler|distributed)": 1,
    r"torchvision/(models/resnet|ops/\w+|transforms/\w+)": 3,
    r"transformers/(models/\w+/modeling_(?!auto)\w+|loss/loss_utils|activations|masking_utils)": 12,
}
_LIBRARY_FILE = re.compile(f"{re.escape(str(_PACKAGES))}/({'|'.join(LIBRARIES)})\\.py")
# A line that first runs after some steps of training is drawn this much more often.
_LATE_WEIGHT, _LATE_STEP = 3, 3


@dataclass(frozen=True)
class Target:
    # The library's module, or "" for the script.
    module: str
    tree: ast.Module
    # The weight of each line that ran.
    lines: dict[int, float]

    def source(self) -> str:
        return ast.unparse(self.tree) + "\n"


def is_library(file: str) -> bool:
    return bool(_LIBRARY_FILE.fullmatch(file))


def script_target(source: str, first_steps: dict[int, int]) -> Target:
    return Target("", ast.parse(source), _weights(first_steps))


def favouring_late_lines(target: Target, first_steps: dict[int, int], late: int) -> Target:
    """For a mutant that must not act in the first `late` steps. An earlier line may hold its condition."""
    return Target(
        target.module, target.tree, {line: 1 if step >= late else 0.05 for line, step in first_steps.items()}
    )


def draw_library_target(executed: dict[str, dict[int, int]], rng: random.Random) -> Target:
    """Draws a function that ran. `executed` has the step at which each line of each file first ran."""
    targets: list[Target] = []
    weights: list[float] = []
    for pattern, weight in LIBRARIES.items():
        family = [
            (Target(_module(file), tree, _weights(executed[file])), size)
            for file in sorted(executed)
            if re.search(f"/({pattern})\\.py$", file)
            for tree, sizes in _functions(file)
            if (size := sum(sizes[line] for line in sizes.keys() & executed[file].keys()))
        ]
        total = sum(size for _, size in family)
        targets += [target for target, _ in family]
        weights += [weight * size / total for _, size in family]
    return rng.choices(targets, weights)[0]


def _weights(first_steps: dict[int, int]) -> dict[int, float]:
    return {line: _LATE_WEIGHT if step >= _LATE_STEP else 1 for line, step in first_steps.items()}


def _module(file: str) -> str:
    return ".".join(Path(file).relative_to(_PACKAGES).with_suffix("").parts)


@functools.cache
def _functions(file: str) -> list[tuple[ast.Module, Counter[int]]]:
    """Each function of the file as a module of its own, with the amount of arithmetic on each line."""
    tree = ast.parse(Path(file).read_text())
    found = []
    for holder in [tree, *(each for each in tree.body if isinstance(each, ast.ClassDef))]:
        # The last definition of a name is the one in force, after its overloads.
        for function in {
            each.name: each for each in holder.body if isinstance(each, ast.FunctionDef)
        }.values():
            if ast.get_docstring(function) is not None:
                function.body = function.body[1:] or [ast.Pass(lineno=0)]
            sizes = Counter[int]()
            for node in (each for statement in function.body for each in ast.walk(statement)):
                if isinstance(node, ast.stmt | ast.BinOp):
                    sizes[node.lineno] += 8 if isinstance(node, ast.BinOp | ast.AugAssign) else 1
            alone: ast.stmt = function
            if isinstance(holder, ast.ClassDef):
                alone = ast.parse(f"class {holder.name}: pass").body[0]
                vars(alone)["body"] = [function]
            found.append((ast.Module([alone], []), sizes))
    return found
