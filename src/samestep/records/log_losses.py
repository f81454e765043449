"""All the losses of a log, and which of them correspond in two logs."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from samestep.logs import names
from samestep.logs.model import CORE, OVERALL, Log, Table

Loss = tuple[str, str]
"""A part of a log, which is training, validation or averages, and a column of it."""
NUMBERS = "numbers"
"""Stands for the part, where a column of training is not named as a loss and yet may be one, such as `ce`."""


def paired(old: Log, new: Log) -> list[tuple[Loss, Loss]]:
    """The losses that both logs have. The first pair is the main one, unless there is none in training."""
    return paired_names(losses_of(old), losses_of(new))


def losses_of(log: Log) -> list[Loss]:
    """The main one comes first."""
    losses = [(part, name) for part, own in log.losses.items() for name in own]
    return sorted(losses, key=lambda loss: loss != ("training", log.loss_name))


def paired_names(old: list[Loss], new: list[Loss]) -> list[tuple[Loss, Loss]]:
    found = []
    for part in ("training", "validation", "averages"):
        ours, theirs = ([name for own, name in each if own == part] for each in (old, new))
        found += [((part, a), (part, b)) for a, b in _by_name(ours, theirs)]
    return found + [(each, each) for each in old if each[0] == NUMBERS and each in new]


def unpaired(columns: Iterable[Loss], used: Collection[Loss]) -> list[Loss]:
    """The losses that need a counterpart. An average, a minimum or a maximum only sums up another."""
    losses = (each for each in columns if each[0] in ("training", "validation") and each not in used)
    return [each for each in losses if not each[1].endswith(("__MIN", "__MAX"))]


def other_numbers(log: Log, with_statistics: bool = False) -> list[Loss]:
    known = {*CORE, OVERALL, "own loss", "rank", *log.losses["training"]}
    own = [name for name in log.training.columns if name not in known and not names.is_of_machine(name)]
    return [(NUMBERS, name) for name in own if with_statistics or not names.is_statistic(name)]


def label(loss: Loss) -> str:
    part, name = loss
    if part == "averages":
        return f"the average {name}"
    return f"validation {name}" if part == "validation" and not names.is_validation(name) else name


def with_loss(log: Log, loss: Loss) -> Log:
    """The log as if that were its only training loss."""
    part, name = "training" if loss[0] == NUMBERS else loss[0], loss[1]
    if loss == ("training", log.loss_name):
        return log
    table: Table = getattr(log, part)
    own = "own loss" if name == "loss" and "own loss" in table.columns else name
    columns = {each: table[each] for each in ("line", "step", "epoch", OVERALL) if each in table.columns}
    precision = log.losses[part].get(name, log.precision)
    return replace(log, training=Table(columns | {"loss": table[own]}), loss_name=name, precision=precision)


def alike(logs: Sequence[Log], loss: Loss) -> list[Log]:
    """Repeated runs, each with the loss that corresponds to this one of the first."""
    return [with_loss(log, dict(paired(logs[0], log)).get(loss, loss)) for log in logs]


def _by_name(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    ours, theirs = _keyed(old), _keyed(new)
    pairs = [(ours[key], theirs[key]) for key in ours if key in theirs]
    # Programs call their one main loss by different names. That is a pair, unless either name is taken.
    first, second = (each if len(each) == 1 else names.losses(each) for each in (old, new))
    if len(first) == len(second) == 1 and not any(a == first[0] or b == second[0] for a, b in pairs):
        pairs.append((first[0], second[0]))
    return sorted(pairs, key=lambda pair: (pair[0] != old[0], pair[1] != new[0]))


def _keyed(losses: Collection[str]) -> dict[str, str]:
    """By plain name. Where all come from one run of Weights & Biases, that run's name does not count."""
    one_run = len({name.rpartition(" - ")[0] for name in losses}) == 1
    own = [name for name in losses if not name.endswith(("__MIN", "__MAX"))]
    keys = [names.plain(name.rpartition(" - ")[2] if one_run else name) for name in own]
    return {key if keys.count(key) == 1 else name: name for key, name in zip(keys, own, strict=True)}
