"""The training scripts, and the random conditions that they run under."""

import ast
import random
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
_OWN, _PUBLIC = "benchmarks/mutants/scripts", "tests/scripts/public"
_PRECISIONS = {"fp32": "", "bf16": "--precision bf16", "fp16": "--precision fp16"}
# Each costly condition takes seconds longer to start. They are dealt like cards, so every set has its share.
_DECK = ["transformers", "ranks", "compile", "kernels", "full card", *[""] * 5]
# A shell script cannot share torch's import.
WRAPPERS = {"none": 76, "module": 20, "shell": 4}


@dataclass(frozen=True)
class Script:
    path: str
    # The arguments for a short, a medium and a long run.
    lengths: tuple[str, str, str]
    # The arguments for each precision that it has.
    precisions: dict[str, str] = field(default_factory=lambda: {"fp32": ""})
    # One of each list of arguments is drawn.
    variants: tuple[list[str], ...] = ()
    # Which of "ranks", "compile" and "pretrained" it can do, and "transformers" or "kernels" if it has those.
    features: tuple[str, ...] = ()
    weight: float = 1
    # A text to replace, in a script that has no argument to make it small.
    shrunk: tuple[str, str] = ("", "")

    def source(self) -> str:
        text = (REPOSITORY / self.path).read_text()
        if self.shrunk[0] not in text:
            raise ValueError(f"{self.path} no longer contains {self.shrunk[0]!r}")
        return ast.unparse(ast.parse(text.replace(*self.shrunk))) + "\n"


def _each(flag: str, values: str) -> list[str]:
    return [f"{flag} {value}" for value in values.split()]


def _lengths(flag: str, short: int, medium: int, long: int) -> tuple[str, str, str]:
    return f"{flag} {short}", f"{flag} {medium}", f"{flag} {long}"


SCRIPTS = {
    "nanogpt": Script(
        f"{_PUBLIC}/nanogpt.py",
        _lengths("--max_iters", 14, 20, 40),
        {"fp32": "", "bf16": "--dtype bfloat16"},
        (["", "--no_flash"], ["", "--dropout 0"]),
    ),
    "gan": Script(
        f"{_PUBLIC}/gan.py", _lengths("--niter", 2, 3, 6), variants=(["--manualSeed 1"], ["", "--logits"])
    ),
    "ppo": Script(f"{_PUBLIC}/ppo.py", _lengths("--num-iterations", 2, 3, 8)),
    "word_model": Script(f"{_PUBLIC}/word_model.py", _lengths("--epochs", 2, 3, 8)),
    "mixtral": Script(
        f"{_PUBLIC}/mixtral.py",
        _lengths("--max_train_steps", 12, 16, 32),
        {"fp32": "", "bf16": "--bf16"},
        (["--experts_implementation eager"],),
        ("transformers",),
    ),
    "classifier": Script(
        "benchmarks/accuracy/late/plain.py",
        ("", "", "long"),
        {"fp32": "", "fp16": "scaler fp16"},
        (["", "no-dropout"], ["", "frozen-stem"]),
        ("ranks",),
        weight=1.5,
        shrunk=("SCALE = 20 if on(\"long\") else 1\nEPOCHS, STEPS_PER_EPOCH, WARM_UP = 5, 30 * SCALE, 16",
                "SCALE = 2 if on(\"long\") else 1\nEPOCHS, STEPS_PER_EPOCH, WARM_UP = 4, 6 * SCALE, 5"),
    ),
    "images": Script(
        f"{_OWN}/images.py",
        _lengths("--epochs", 3, 4, 8),
        _PRECISIONS,
        (_each("--opt", "sgd rmsprop"), _each("--lr-scheduler", "cosine step exponential")),
        ("ranks", "compile", "pretrained"),
        weight=2,
    ),
    "tagger": Script(
        f"{_OWN}/tagger.py",
        _lengths("--epochs", 2, 4, 12),
        _PRECISIONS,
        (
            _each("--optimizer", "AdamW Adam NAdam RAdam Adamax Adagrad"),
            _each("--schedule", "one-cycle restarts milestones polynomial"),
        ),
        ("ranks", "compile", "pretrained"),
        weight=2.5,
    ),
    "causal_lm": Script(
        f"{_OWN}/causal_lm.py",
        _lengths("--epochs", 2, 3, 6),
        _PRECISIONS,
        (
            _each("--model_type", "llama llama qwen2 gpt2"),
            _each("--attention", "sdpa eager"),
            _each("--lr_scheduler_type", "cosine linear"),
        ),
        ("transformers", "pretrained"),
        weight=4,
    ),
    "fused": Script(
        f"{_OWN}/fused.py",
        _lengths("--epochs", 2, 3, 6),
        {"fp32": "", "bf16": "--precision bf16"},
        (["", "--activation-kernel"],),
        ("kernels",),
    ),
}  # fmt: skip
# These take about 1,200 steps, which is too many to compute on the slow machine.
LONG_SCRIPTS = {
    "instructions": Script(
        f"{_OWN}/instructions.py",
        _lengths("--epochs", 3, 3, 3),
        variants=(_each("--accumulate", "1 1 2"), _each("--schedule", "plateau restarts steps")),
    ),
    "sensors": Script(
        f"{_OWN}/sensors.py",
        _lengths("--steps", 1200, 1300, 1500),
        variants=(_each("--loss", "huber square"),),
    ),
}
SCRIPTS |= LONG_SCRIPTS
FIRST_SLOW_GROUP = 1000


@dataclass(frozen=True)
class Conditions:
    script: str
    precision: str
    ranks: int
    # The back end of torch.compile, or "" for none.
    compile: str
    pretrained: bool
    length: int
    variant: str
    fills_card: bool = False

    @property
    def is_slow(self) -> bool:
        return self.script in LONG_SCRIPTS

    def arguments(self) -> list[str]:
        script = SCRIPTS[self.script]
        words = [script.lengths[self.length], script.precisions[self.precision], self.variant]
        words += [f"--compile {self.compile}"] * bool(self.compile) + ["--pretrained"] * self.pretrained
        return " ".join(words).split()

    def __str__(self) -> str:
        where = ["on 2 ranks"] * (self.ranks > 1) + ["on a full card"] * self.fills_card
        where += ["on a slow machine"] * self.is_slow
        return " ".join([self.script, *self.arguments(), *where])


def draw_conditions(seed: int, index: int) -> Conditions:
    if index >= FIRST_SLOW_GROUP:
        rng, name = random.Random(f"{seed} conditions {index}"), [*LONG_SCRIPTS][index % len(LONG_SCRIPTS)]
        variant = " ".join(map(rng.choice, SCRIPTS[name].variants))
        return Conditions(name, "fp32", 1, "", False, rng.randrange(3), variant)
    deal, card = divmod(index, len(_DECK))
    costly = random.Random(f"{seed} deck {deal}").sample(_DECK, len(_DECK))[card]
    rng = random.Random(f"{seed} conditions {index}")
    needed = "" if costly == "full card" else costly
    able = {
        name: script
        for name, script in SCRIPTS.items()
        if (needed in script.features if needed else {"transformers", "kernels"}.isdisjoint(script.features))
        and name not in LONG_SCRIPTS
    }
    name = rng.choices(list(able), [script.weight for script in able.values()])[0]
    script = able[name]
    return Conditions(
        script=name,
        precision=rng.choice(list(script.precisions)),
        ranks=2 if costly == "ranks" else 1,
        compile=rng.choices(["aot_eager", "eager"], [4, 1])[0] if costly == "compile" else "",
        pretrained="pretrained" in script.features
        and rng.random() < (0.75 if costly == "transformers" else 0.4),
        length=rng.choices(range(3), [4, 4, 2])[0],
        variant=" ".join(rng.choice(choices) for choices in script.variants),
        fills_card=costly == "full card",
    )
