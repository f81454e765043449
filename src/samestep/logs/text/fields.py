"""Names the numbers in a line of unknown format, from the words around them."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from samestep.logs import names
from samestep.logs.shapes import SLOT, is_date

Role = Literal["value", "loss", "epoch", "step", "counter", "total", "rank", "date", "mean", "ignored"]

_SECONDS = {"ms": 1e-3, "msec": 1e-3, "us": 1e-6, "µs": 1e-6, "min": 60.0, "minutes": 60.0}
_SECONDS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0)
_TIME = r"(?:[mµu]s|msecs?|s|secs?|seconds?|mins?|minutes?)"
_UNIT = re.compile(
    rf"(?i) ?(?:%|(?:[a-z]*/s(?:ec)?|{_TIME}(?: ?/ ?| per )\w+|{_TIME}|[KMG]i?B|[KMGhm])"
    r"(?![\w/@-])(?! ?[:=] ?$))"
)
# In "step 5 ms/batch 20", these words name the next number.
_NEXT_NAME = re.compile(r" +[\w/]+ +$")
_BEFORE_NUMBER = re.compile(
    r"(?i)(?:[\s:=\[({<>'\"#~*\uff1a]|\.{2,}+|-++>|-\s|-$|\b(?:tensor|array|is|was|np\.float\d+)\b)*+$"
)
_WORD = r"[^\W\d][\w@/.+-]*(?:'s)?(?:\([\w%/ ]{1,12}\))?"
_NAME = re.compile(rf"(?:{_WORD} ){{0,3}}{_WORD}(?: \([\w%/ ]{{1,12}}\))?$")
_AFTER_NUMBER = re.compile(rf" ((?:{_WORD} )?{_WORD}) ?(?:[,;|]|$)")
# As in "Loss at step 5: 2.5" and "Cost after 5 epochs is 2.5".
_LOSS_AT = re.compile(
    r"(?i)((?:[^\W\d][\w/.-]* ){0,2}[\w/-]*(?:loss|cost)\w*)(?: \([^()]*\))?"
    r"(?: [a-z@]+){0,3}?(?<! per) \(?([\w-]+)$"
)
# As in "loss/acc: 2.5/0.9" and "train/val loss: 2.5/2.7".
_TWO_NAMES = re.compile(rf"(?i)\b(?:(loss)/(\w+)|(train\w*)/(\w+)( loss))[:= ]+{SLOT} ?/ ?{SLOT}")
# As in "2 epoch 30 batch loss 2.5".
_NAMED_AFTER = re.compile(rf"(?i)({SLOT} epochs?)( {SLOT} (?:batch|step|iter)\w*)(?= [a-z])")
# As in "2epoch" and "101-200batch".
_NAME_GLUED_AFTER = re.compile(rf"(?i)({SLOT}(?:[-/]{SLOT})?)(epoch|batch|step|iter)(?:e?s)?\b")
# As in "steps 101-200". The record is of the last of them.
_RANGE = re.compile(rf"(?i)\b((?:batch|step|iter)[a-z]*)[:= \[]+{SLOT}-{SLOT}")
_RANGE_START = "range_start"
# What says nothing of the training, such as a process id.
_NO_VALUE = re.compile(rf"(^|_)(pid|ip|{_RANGE_START})$")
# As in "(trainer:120)" and "[package.module:120".
_SOURCE_LINE = re.compile(r"(?:\([a-z_]+|[a-z_]\.[a-z_]+):$")
# As in "losses: {'box': 2.5, 'class': 0.5}".
_IN_LOSSES = re.compile(r"(?i)loss\w*\W{1,4}\{[^{}]*$")
_LOGGER = re.compile(r"^.*\b(?:INFO|DEBUG|WARNING|NOTICE)\b|\S*\.py\b|(?<!\S)\.{0,2}/\S+")
_EPOCH = re.compile(r"(^|_)(epoch|epochs|epoche|epch|epo|ep)(_(no|num|idx|id|number))?$|^e$")
_STEP = re.compile(
    r"(^|_)(g?steps?|globalstep|n?iters?|iterations?|itr|it|updates?|^upd?|(mini)?batch(es)?|(total_)?timesteps)"
    r"(_(no|num|idx|id|index|number|count))?$"
)
_NO_COUNTER = re.compile(
    r"(^|_)(per|time|timing|s|ms|sec|best|max|total(?!_(time)?steps?$|_it)|warmup|skipped|nan|of_it|loss)_"
)
# The least loss so far is none of this step's. Min-SNR is a way to weight a loss.
_NO_LOSS = re.compile(r"(^|_)(best|min(?!_snr)|lowest|improved?|decreased?|prev|previous|coef|lambda)(_|$)")
_TRAINS = re.compile(r"(^|_)(train|training|trn|tr)(_|$)")
_OF_TRAINING = re.compile(r"(?i)time|\blr\b|learning|norm|/s|ms\b")


@dataclass(frozen=True)
class Field:
    name: str
    role: Role
    unit: str = ""
    validation: bool = False

    @property
    def seconds(self) -> float | None:
        """The length of its unit, if the unit or the name gives one of time."""
        if self.unit in ("m", "h"):
            return 60.0 if self.unit == "m" else 3600.0
        for text in (self.unit, self.name):
            words = names.plain(re.sub(r"(?i)(/|per[ _])s(ec(ond)?)?(?![a-z])", "", text)).split("_")
            words = [word for word in words[:-1] if word != "min"] + words[-1:]  # Not as in min_lr.
            if known := [_SECONDS[word] for word in words if word in _SECONDS]:
                return known[0]
        return None


def fields_of(shape: str, texts: list[str], validating: bool) -> tuple[list[Field], bool]:
    """The line's fields, and whether its end is about validation. `validating` is whether its start is."""
    pairs = _NAMED_AFTER.sub(r"\1,\2,", shape)
    pairs = _RANGE.sub(rf", {_RANGE_START} {SLOT}, \1 {SLOT}", _NAME_GLUED_AFTER.sub(r", \2 \1,", pairs))
    gaps = _TWO_NAMES.sub(rf"\1\3\5: {SLOT}, \2\4\5: {SLOT}", pairs).split(SLOT)
    gaps[-1] += ";"
    fields: list[Field] = []
    awaited, listed = "", ""
    for i, text in enumerate(texts):
        before, after, last = gaps[i], gaps[i + 1], fields[-1] if fields else Field("", "ignored")
        unit = found[0].strip() if (found := _UNIT.match(after)) and not _NEXT_NAME.match(after) else ""
        before = before.lstrip(" ").removeprefix(last.unit) if last.unit else before
        label, name = _label_and_name(before[-200:])
        role = role_of(name, unit)
        if text.isdecimal() and gaps[i + 2 :] and (at := _loss_at(f"{label}{name}", after)):
            label, (awaited, name) = f"{label}{name}", at
            role = role_of(name, "")
        elif awaited and _is_awaited(name, before, text):
            name, role, awaited = awaited, role_of(awaited, unit), ""
        elif listed and before.strip() in (",", ""):
            name, role = f"{listed} item", "loss"
        # As in "After 100 steps, ...".
        elif role == "value" and role_of(later := _name_after(text, after), "") in ("step", "epoch"):
            name, role = later, role_of(later, "")
        in_losses = "{" in shape and _IN_LOSSES.search(SLOT.join(gaps[: i + 1])[-400:])
        opens_list = role == "loss" and before.rstrip().endswith("[")
        listed = name if opens_list else listed if name == f"{listed} item" else ""
        if (
            role == "value"
            and _is_bare_split(name)
            and (last.role == "loss" or names.is_loss(label))
            and not text.isdecimal()
        ):
            name, role = f"{name} loss", "loss"
        elif role == "value" and name and (re.search(r"(?i)\bloss(es)?\W*$", label) or in_losses):
            name, role = f"loss {name}", "loss"
        elif role == "value" and (_is_bare_split(name) or (after == "/" and before.rstrip().endswith("["))):
            label, name = f"{label} {name}", ""
        # "Test set: loss" and "Val Epoch" speak for the rest of the line, and val_loss only for itself.
        words = names.plain(f"{label} {name}" if " " in name or role in ("step", "epoch") else label)
        validating = _validates(words, validating)
        if (
            not before.strip() and last.unit in ("m", "h", "min") and unit
        ):  # As in 2m 30s, neither is the time.
            fields[-1], name, role = replace(last, role="ignored"), "part", "ignored"
        if is_date(text):
            name, role = "timestamp", "date"
        elif after.startswith("]<std") or role == "rank":
            name, role = "rank", "rank"
        elif role == "value" and text.isdecimal() and _SOURCE_LINE.search(before[-60:]):
            role = "ignored"
        elif not name:
            name, role = _nameless(before, after, text, unit, last, fields)
        if name == "ep" and re.search(r"(?i)epo?ch", shape):  # Then it counts episodes.
            role = "value"
        if role in ("epoch", "step"):
            name = (
                "epoch"
                if role == "epoch"
                else " ".join(name.split()[-2 if "global" in name.lower() else -1 :])
            )
        validation = (
            role in ("loss", "value", "mean")
            and _validates(names.plain(name), validating and not _OF_TRAINING.search(f"{name} {unit}"))
            and not names.plain(name).startswith("train_time_")
        )
        name = f"val {name}" if validation and not names.is_validation(name) else name
        if role in ("loss", "value") and name in (each.name for each in fields):
            name = f"{' '.join(label.split()[-1:]).strip(':[]()|,-/')} {name}".strip()
        fields.append(Field(name, role, unit, validation))
    return fields, tells_of_validation(gaps[-1], validating)


def tells_of_validation(text: str, otherwise: bool) -> bool:
    return _validates(names.plain(_LOGGER.sub("", text[-200:])), otherwise)


def _loss_at(words: str, after: str) -> tuple[str, str] | None:
    """The names of a loss and of a counter, if this number counts and the loss's value comes after it."""
    if not (found := _LOSS_AT.search(words)):
        return None
    following = re.match(r" ((?:training )?[\w-]+)", after) if found[2].lower() in ("at", "after") else None
    counter = following[1] if following else found[2]
    return (found[1], counter) if role_of(counter, "") in ("step", "epoch") else None


def _is_awaited(name: str, before: str, text: str) -> bool:
    """Whether this is the value of a loss that was named earlier, and no further counter or total."""
    if name and before.strip() != "of":
        return not text.isdecimal() and role_of(name, "") in ("step", "epoch")
    return before.strip() not in ("/", "of")


def _name_after(text: str, after: str) -> str:
    """The words after a number, if they may name it. In "GPU 0 step 5", the word names the next number."""
    if not (found := _AFTER_NUMBER.match(after)):
        return ""
    is_closed = found[0][-1] in ",;|"
    is_measure = "." in text and ":" not in text and role_of(found[1], "") not in ("step", "epoch")
    return found[1] if is_closed or is_measure else ""


def _label_and_name(before: str) -> tuple[str, str]:
    """Splits the text before a number into its name, and whatever stands before that."""
    before = _LOGGER.sub("", before)
    text = before[: found.start()] if (found := _BEFORE_NUMBER.search(before)) else before
    if not (name := _NAME.search(text)):
        return text, ""
    return text[: name.start()], name[0].rstrip(".-")


def role_of(name: str, unit: str) -> Role:
    plain = names.plain(re.sub(r"(?<=\w)\(\w+\)$", "", name))  # As in Epoch(train).
    if names.is_loss(name):
        is_other = _NO_LOSS.search(plain) or {"from", "to", "than"} & set(name.lower().split())
        return "ignored" if is_other else "value" if unit else "loss"
    if plain in names.RANK:
        return "rank"
    if _NO_VALUE.search(plain):
        return "ignored"
    if _NO_COUNTER.search(plain) or unit:
        return "value"
    return "epoch" if _EPOCH.search(plain) else "step" if _STEP.search(plain) else "value"


def _nameless(
    before: str, after: str, text: str, unit: str, last: Field, fields: list[Field]
) -> tuple[str, Role]:
    if before.strip() in ("/", "of") and last.role in ("step", "epoch", "counter"):
        return f"{last.name} total", "total"
    if before.strip() == "/" and last.role == "loss":
        return last.name, "loss"
    # A running mean follows its value in brackets. timm puts a rate between them.
    if before.strip() == "(" and unit != "%" and not text.isdecimal():
        owner = next((each for each in fields[::-1][:2] if each.name and not each.unit.endswith("/s")), last)
        if owner.role in ("value", "loss") and unit in ("", owner.unit):
            return f"{owner.name} mean", "mean" if owner.role == "value" else "ignored"
    if unit and "elapsed" in after[:16]:
        return "elapsed", "value"
    if unit:
        return (unit, "value") if unit != "%" else ("", "ignored")
    if (following := _name_after(text, after)) and not before.strip().endswith("/"):
        return following, role_of(following, "")
    if text.isdecimal():
        return f"counter {1 + sum(each.role == 'counter' for each in fields)}", "counter"
    return ("clock", "value") if text.count(":") == 2 and not fields else ("", "ignored")


def _validates(plain: str, otherwise: bool) -> bool:
    """By the last word that tells."""
    for word in plain.split("_")[::-1]:
        if (
            names.is_validation(word)
            or word in ("dev", "cv", "evaluating", "evaluate", "vloss")
            or _TRAINS.match(word)
        ):
            return not _TRAINS.match(word)
    return otherwise


def _is_bare_split(name: str) -> bool:
    plain = names.plain(name)
    return plain.isalpha() and (_validates(plain, False) or bool(_TRAINS.match(plain))) and "acc" not in plain
