"""A mutant, its two commands, and the folder that it is kept in."""

import dataclasses
import difflib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from conditions import Conditions

SIDES = ("reference", "candidate")
_LOADER = Path(__file__).with_name("with_function.py")
_FULL_CARD, _SLOW_MACHINE = (Path(__file__).with_name(each) for each in ("full_card.py", "slow_machine.py"))
_TORCHRUN = (
    "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)


@dataclass(frozen=True)
class Mutant:
    conditions: Conditions
    wrapper: str
    # The library's module whose function is mutated, or "" for the script.
    module: str
    edit: str
    script: str
    original: str
    mutated: str

    def files(self) -> dict[str, str]:
        files = {"reference.py": self.original, "candidate.py": self.mutated}
        if self.module:
            files |= {"train.py": self.script, _LOADER.name: _LOADER.read_text()}
        return files

    def argv(self, side: str) -> list[str]:
        program = [_LOADER.name, self.module, f"{side}.py", "train.py"] if self.module else [f"{side}.py"]
        return [*program, *self.conditions.arguments()]

    def command(self, side: str) -> str:
        first, *rest = [each.name for each in self._machines()] + self.argv(side)
        program = ["-m", Path(first).stem] if self.wrapper == "module" else [first]
        return shlex.join(
            [*(["bash", "train.sh"] if self.wrapper == "shell" else self._launcher()), *program, *rest]
        )

    def diff(self) -> str:
        sources = self.original.splitlines(keepends=True), self.mutated.splitlines(keepends=True)
        return "".join(difflib.unified_diff(*sources, self.module or "reference.py", "candidate.py"))

    def write(self, folder: Path, truth: dict[str, object]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        files = self.files() | {"mutant.diff": self.diff()}
        files |= {each.name: each.read_text() for each in self._machines()}
        if self.wrapper == "shell":
            files["train.sh"] = f'set -e\n{shlex.join(self._launcher())} "$@"\necho finished\n'
        files["mutant.json"] = json.dumps(
            {
                "truth": truth,
                "description": f"{self.edit} in {self.module or 'the script'}; {self.conditions}",
                "commands": [self.command(side) for side in SIDES],
                "is_slow": self.conditions.is_slow,
                "edit": self.edit,
                "module": self.module,
                "wrapper": self.wrapper,
                "conditions": dataclasses.asdict(self.conditions),
            },
            indent=1,
        )
        for name, text in files.items():
            (folder / name).write_text(text)

    def _machines(self) -> list[Path]:
        return [_FULL_CARD] * self.conditions.fills_card + [_SLOW_MACHINE] * self.conditions.is_slow

    def _launcher(self) -> list[str]:
        if self.conditions.ranks == 1:
            return ["python"]
        # Ranks that are forked share torch's import. Those under a wrapper start in the usual way.
        return _TORCHRUN.split() + ["--start-method", "fork", "--run-path"] * (self.wrapper == "none")
