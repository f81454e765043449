"""Writes the --pattern that reads a kind of line in the way that was chosen."""

import re
import shlex

from samestep.logs import names
from samestep.logs.shapes import SLOT
from samestep.logs.text.blocks import JOINT
from samestep.logs.text.kinds_of_line import Kind

_GROUPS = ("step", "epoch", "loss", names.EPOCH_LENGTH)
_NUMBER = r"-?\d*\.?\d+(?:[eE][-+]?\d+)?|nan|inf"


def pattern_for(kind: Kind, chosen: dict[str, str]) -> str:
    """`chosen` gives the field for each of step, epoch, loss and step_time. It is quoted for a shell.

    Of a block, it reads the line with the loss.
    """
    groups = {
        each.name: re.sub(r"^(?=\d)", "_", names.plain(each.name))
        for each in kind.layout.fields
        if each.role == "loss"
    }
    groups = {name: "other_loss" if group == "loss" else group for name, group in groups.items()}
    groups |= {name: role for role, name in chosen.items() if role in _GROUPS}
    if (time := kind.fields.get(chosen.get("step_time", ""))) and not re.search(
        r"/s(ec)?$", time.unit or time.name
    ):
        groups[time.name] = "step_time_ms" if time.seconds == 1e-3 else "step_time"
    fields = kind.layout.fields
    for line in kind.example.shape.split(JOINT):
        if chosen["loss"] in (each.name for each in fields[: line.count(SLOT)]):
            break
        fields = fields[line.count(SLOT) :]
    gaps, fields = line.split(SLOT), fields[: line.count(SLOT)]
    pieces: list[str] = []
    done = 0
    for i in (i for i, each in enumerate(fields) if each.name in groups):
        # It starts from the nearest word, since brackets and spaces alone could match anywhere.
        start = next((k for k in range(i, done - 1, -1) if re.search(r"[^\W\d]{2}|%\|\|", gaps[k])), None)
        if start is None:
            pieces += ["^"] * (not pieces) + [_literal(gaps[start := done])]
        else:
            words = re.search(r"(?:[^\W\d][\w/.@-]* ?){0,3}[^\w|]*$|%\|\|\s*$", gaps[start])
            opening = words[0] if words and re.search(r"\w|%", words[0]) else gaps[start]
            pieces += [".*?"] * (bool(pieces) and (start > done or opening != gaps[start]))
            # A unit, as in "5s loss", is no word of its own.
            is_word = opening[0].isalpha() and (opening != gaps[start] or not start)
            pieces += [r"\b"] * (is_word and (not pieces or pieces[-1] == ".*?")) + [_literal(opening)]
        pieces += [rf"[-+.:\w]+{_literal(gaps[k])}" for k in range(start + 1, i + 1)]
        pieces.append(f"(?P<{groups[fields[i].name]}>{_value(fields[i].role, gaps[i + 1][:1])})")
        done = i + 1
    return shlex.quote("".join(pieces))


def _literal(text: str) -> str:
    escaped = re.sub(r"[][(){}?*+|^$\\.]", r"\\\g<0>", text).replace(r"%\|\|", r"%\|.*\|")
    # Numbers are often padded to a width.
    return re.sub(r"\s+", r"\\s*", re.sub(r"(?<=[\[(/])$", " ", escaped))


def _value(role: str, following: str) -> str:
    if role in ("step", "counter", "total"):
        return r"\d+"
    return r"\S+" if not following.strip() else r"[-+.\w]+" if following in ",;|)]}/:" else _NUMBER
