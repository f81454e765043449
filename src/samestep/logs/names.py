"""What the names in a log mean. Letter case and punctuation do not matter."""

import functools
import re
from collections.abc import Iterable

STEP = (
    "step", "global_step", "trainer_global_step", "train_global_step", "iteration", "iter", "steps",
    "current_steps", "num_updates", "batch_idx", "batch_index", "train_step", "training_step",
    "training_global_step", "train_iteration", "train_iter", "total_timesteps", "time_total_timesteps",
    "timesteps_total", "timesteps", "training_iteration", "iterations", "time_iterations",
    "global_step_max_steps",
)  # fmt: skip
EPOCH = ("epoch", "train_epoch", "epochs", "training_epoch")
EPOCH_LENGTH = "steps_per_epoch"
RANK = ("rank", "global_rank")
TIMESTAMP = ("timestamp", "wall_time", "walltime", "datetime", "created_at")
# Seconds since the start, if they keep growing.
ELAPSED = (
    "time_elapsed",
    "time_time_elapsed",
    "elapsed_time",
    "elapsed",
    "time_total_s",
    "total_time",
    "runtime",
)
SPLIT = ("mode", "split", "phase", "stage", "set", "type")
# In seconds. A bare "time" is left alone: it may be a step's, an epoch's or the clock's.
STEP_TIME = dict.fromkeys(("step_time", "step_time_s", "iteration_time", "iter_time", "batch_time"), 1.0)
STEP_TIME |= {f"{name}_ms": 1e-3 for name in STEP_TIME} | {"time_metrics_end_to_end_s": 1.0}
THROUGHPUT = (
    "throughput", "train_total_ips", "samples_per_second", "tokens_s", "tokens_per_second", "tps", "wps",
    "throughput_tps", "img_s", "speed", "training_sequences_per_second", "train_samples_per_second",
)  # fmt: skip
_LOSS = (
    "loss", "train_loss", "training_loss", "loss_train", "train_loss_step", "loss_step", "lm_loss",
    "average_loss", "avg_loss", "total_loss", "loss_metrics_global_avg_loss", "reduced_train_loss",
    "val_loss", "eval_loss", "valid_loss", "validation_loss", "test_loss",
)  # fmt: skip
_ABOUT_LOSS = re.compile(r"(^|_|loss)scal|weight(?!ed)|(^|_)time(_|$)")
_OF_MACHINE = re.compile(
    r"time|mem|flops|speed|throughput|elapsed|clock|duration|"
    r"(^|_)(dt|eta|data|[mu]?s|secs?|seconds|per|[a-z]{1,2}ps|mfu|rate|gpu|cpu|[mg]i?b|wall|remaining)(_|$)"
)
_STATISTIC = re.compile(
    r"norm|scal|perplexity|samples|tokens|iterations|size|zeros|(^|_)(acc(uracy)?|prec(ision)?|top|ppl)\d*(_|$)"
)
_VALIDATION = re.compile(r"(^|_)(val|valid|validation|validating|eval|evaluation|test|testing)(_|$|loss|acc)")


@functools.lru_cache(4096)
def plain(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()))


def find(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """The one of `names` whose plain form comes first in `wanted`."""
    by_plain = {plain(name): name for name in reversed(list(names))}
    return next((by_plain[each] for each in wanted if each in by_plain), None)


def is_validation(name: str) -> bool:
    # Weights & Biases puts the run's name first.
    return bool(_VALIDATION.search(plain(name.rpartition(" - ")[2])))


def is_loss(name: str) -> bool:
    return "loss" in plain(name) and not _ABOUT_LOSS.search(plain(name))


def is_of_machine(name: str) -> bool:
    """Whether it is a time, a rate or an amount of memory, which no two runs share."""
    return not plain(name).endswith(("loss", "learning_rate")) and bool(_OF_MACHINE.search(plain(name)))


def is_statistic(name: str) -> bool:
    """Whether it is a norm, an accuracy, a scale or a count, to which a loss's tolerance does not apply."""
    return bool(_STATISTIC.search(plain(name)))


def losses(names: Iterable[str]) -> list[str]:
    """The name that is best known as a loss's, or else all names that contain "loss", with a total first."""
    # Weights & Biases adds the least and the greatest value of each.
    names = [name for name in names if not name.endswith(("__MIN", "__MAX"))]
    if known := find(names, _LOSS):
        return [known]
    return sorted(filter(is_loss, names), key=lambda name: "total" not in plain(name).split("_"))
