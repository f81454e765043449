"""Names the numbers in a line of unknown format, from the words around them."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from samestep.logs import names
from samestep.logs.shapes import SLOT, is_date

Role = Literal["value", "loss", "epoch", "step", "counter", "total", "rank", "date", "mean", "ignored"]

STAND_IN = " as loss"
"""Ends the name of a loss that the log calls something else, such as its cost."""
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
# As in "losses: {'box': 2.5, 'class': 0.5}".
_IN_LOSSES = re.compile(r"(?i)loss\w*\W{1,4}\{[^{}]*$")
_LOGGER = re.compile(r"^.*\b(?:INFO|DEBUG|WARNING|NOTICE)\b|\S*\.py\b|(?<!\S)\.{0,2}/\S+")
_GLUED_BAR = re.compile(r"^.*%\|\|[^\]]*\](?=.*(?i:loss))")
_EPOCH = re.compile(r"(^|_)(epoch|epochs|epoche|epo|ep)(_(no|num|idx|id|number))?$|^e$")
_STEP = re.compile(
    r"(^|_)(g?steps?|globalstep|n?iters?|iterations?|itr|it|updates?|(mini)?batch(es)?|(total_)?timesteps)"
    r"(_(no|num|idx|id|index|number|count))?$"
)
_NO_COUNTER = re.compile(
    r"(^|_)(per|time|s|ms|sec|best|max|total(?!_(time)?steps?$|_it)|warmup|skipped|nan|of_it|loss)_"
)
# The least loss so far is none of this step's. Min-SNR is a way to weight a loss.
_NO_LOSS = re.compile(r"(^|_)(best|min(?!_snr)|lowest|improved?|decreased?|prev|previous|coef|lambda)(_|$)")
_LIKE_LOSS = re.compile(
    r"((train|training|val|valid|test|avg|average|mean)_)*(cost|nll|mse|xent|cross_entropy)"
)
_TRAINS = re.compile(r"(^|_)(train|training|trn|tr)(_|$)")
_OF_TRAINING = re.compile(r"(?i)time|\blr\b|learning|norm|/s|ms\b")
_SUMS_UP = re.compile(r"(?i)\b(end of|finished|summary|completed?|done|final|averaged stats|saving|saved)\b")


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


@dataclass(frozen=True)
class Layout:
    """What the numbers of one line shape are."""

    fields: tuple[Field, ...]
    bar: Literal["", "steps", "epochs"]
    """A progress bar that shows each step's loss, or one whose last state holds its epoch's mean."""
    sums_up: bool

    def named(self, *roles: Role, validation: bool | None = None) -> tuple[str, ...]:
        return tuple(f.name for f in self.fields if f.role in roles and validation in (None, f.validation))


def column_names(shape: str) -> list[str]:
    """The cells of a line that heads a table with a loss, or []."""
    if SLOT in shape or "loss" not in shape.lower():
        return []
    cells = re.split(r"\s*[|│\t]\s*|\s{2,}", shape.strip(" \t|│"))
    cells = cells if cells[1:] else shape.split()
    has_counter = any(_role(cell, "") in ("step", "epoch") for cell in cells)
    return cells if has_counter and len(cells) > 1 and all(len(cell) < 25 for cell in cells) else []


def heads_validation(shape: str) -> bool:
    return SLOT not in shape and shape.rstrip().endswith(":") and _validates(names.plain(shape[-40:]), False)


def layout_of(shape: str, texts: list[str], header: list[str], validating: bool) -> Layout:
    """`texts` are the numbers of one such line, and `header` is the last row of column names before it.

    `validating` is whether the line stands under a heading such as "Test:".
    """
    if cells := _under(header, shape):
        return Layout(cells, "epochs" if "%||" in shape else "", False)
    glued = _GLUED_BAR.match(shape)
    skipped = glued[0].count(SLOT) if glued else 0
    shape = shape[glued.end() :] if glued else shape
    # A table with a name and its value on each row.
    pairs = re.sub(rf"^\| +(\S+) *\| *({SLOT}) *\|$", r"\1: \2", shape)
    pairs = _NAMED_AFTER.sub(r"\1,\2,", pairs)
    gaps = _TWO_NAMES.sub(rf"\1\3\5: {SLOT}, \2\4\5: {SLOT}", pairs).split(SLOT)
    gaps[-1] += ";"
    fields: list[Field] = []
    awaited, listed = "", ""
    for i, text in enumerate(texts[skipped:]):
        before, after, last = gaps[i], gaps[i + 1], fields[-1] if fields else Field("", "ignored")
        unit = found[0].strip() if (found := _UNIT.match(after)) and not _NEXT_NAME.match(after) else ""
        before = before.lstrip(" ").removeprefix(last.unit) if last.unit else before
        label, name = _label_and_name(before[-200:])
        role = _role(name, unit)
        if text.isdecimal() and gaps[i + 2 :] and (at := _loss_at(f"{label}{name}", after)):
            label, (awaited, name) = f"{label}{name}", at
            role = _role(name, "")
        elif awaited and _is_awaited(name, before, text):
            name, role, awaited = awaited, _role(awaited, unit), ""
        elif listed and before.strip() in (",", ""):
            name, role = f"{listed} item", "loss"
        # As in "After 100 steps, ...".
        elif role == "value" and _role(later := _name_after(text, after), "") in ("step", "epoch"):
            name, role = later, _role(later, "")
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
        elif not name:
            name, role = _nameless(before, after, text, unit, last, fields)
        if role in ("epoch", "step"):
            name = (
                "epoch"
                if role == "epoch"
                else " ".join(name.split()[-2 if "global" in name.lower() else -1 :])
            )
        validation = role in ("loss", "value", "mean") and _validates(
            names.plain(name), validating and not _OF_TRAINING.search(f"{name} {unit}")
        )
        name = f"val {name}" if validation and not names.is_validation(name) else name
        if role in ("loss", "value") and name in (each.name for each in fields):
            name = f"{' '.join(label.split()[-1:]).strip(':[]()|,-/')} {name}".strip()
        fields.append(Field(name, role, unit, validation))
    if not any(each.role == "loss" for each in fields):
        fields = [replace(f, name=f.name + STAND_IN, role="loss") if _stands_in(f) else f for f in fields]
    keras = re.match(rf" *{SLOT}/{SLOT} (?:\[=\]|- {SLOT}s)", shape)
    bar: Literal["", "steps", "epochs"] = "epochs" if keras else "steps" if "%||" in shape else ""
    return Layout((*[Field("", "ignored")] * skipped, *_distinct(fields)), bar, bool(_SUMS_UP.search(shape)))


def _loss_at(words: str, after: str) -> tuple[str, str] | None:
    """The names of a loss and of a counter, if this number counts and the loss's value comes after it."""
    if not (found := _LOSS_AT.search(words)):
        return None
    following = re.match(r" ((?:training )?[\w-]+)", after) if found[2].lower() in ("at", "after") else None
    counter = following[1] if following else found[2]
    return (found[1], counter) if _role(counter, "") in ("step", "epoch") else None


def _is_awaited(name: str, before: str, text: str) -> bool:
    """Whether this is the value of a loss that was named earlier, and no further counter or total."""
    if name and before.strip() != "of":
        return not text.isdecimal() and _role(name, "") in ("step", "epoch")
    return before.strip() not in ("/", "of")


def _name_after(text: str, after: str) -> str:
    """The words after a number, if they may name it. In "GPU 0 step 5", the word names the next number."""
    if not (found := _AFTER_NUMBER.match(after)):
        return ""
    is_closed = found[0][-1] in ",;|"
    is_measure = "." in text and ":" not in text and _role(found[1], "") not in ("step", "epoch")
    return found[1] if is_closed or is_measure else ""


def _stands_in(field: Field) -> bool:
    return not field.unit and bool(_LIKE_LOSS.fullmatch(names.plain(field.name)))


def _label_and_name(before: str) -> tuple[str, str]:
    """Splits the text before a number into its name, and whatever stands before that."""
    before = _LOGGER.sub("", before)
    text = before[: found.start()] if (found := _BEFORE_NUMBER.search(before)) else before
    if not (name := _NAME.search(text)):
        return text, ""
    return text[: name.start()], name[0].rstrip(".-")


def _role(name: str, unit: str) -> Role:
    plain = names.plain(re.sub(r"(?<=\w)\(\w+\)$", "", name))  # As in Epoch(train).
    if names.is_loss(name):
        is_other = _NO_LOSS.search(plain) or {"from", "to", "than"} & set(name.lower().split())
        return "ignored" if is_other else "value" if unit else "loss"
    if plain in names.RANK:
        return "rank"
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
        return following, _role(following, "")
    if text.isdecimal():
        return f"counter {1 + sum(each.role == 'counter' for each in fields)}", "counter"
    return ("clock", "value") if text.count(":") == 2 and not fields else ("", "ignored")


def _validates(plain: str, otherwise: bool) -> bool:
    """By the last word that tells."""
    for word in plain.split("_")[::-1]:
        if (
            names.is_validation(word)
            or word in ("dev", "evaluating", "evaluate", "vloss")
            or _TRAINS.match(word)
        ):
            return not _TRAINS.match(word)
    return otherwise


def _is_bare_split(name: str) -> bool:
    plain = names.plain(name)
    return plain.isalpha() and (_validates(plain, False) or bool(_TRAINS.match(plain))) and "acc" not in plain


def _under(header: list[str], shape: str) -> tuple[Field, ...]:
    cells = re.sub(r"[|│]", " ", shape).replace(f"{SLOT}/ ", f"{SLOT}/").split()[: len(header)]
    if not header or len(cells) < len(header) or not all(cell.startswith(SLOT) for cell in cells):
        return ()
    fields: list[Field] = []
    for name, cell in zip(header, cells, strict=True):
        fields.append(Field(name, _role(name, ""), "", _validates(names.plain(name), False)))
        fields += [Field("", "ignored")] * (cell.count(SLOT) - 1)
    rest = [Field("", "ignored")] * (shape.count(SLOT) - len(fields))
    if "%||" in shape and len(rest) > 2:
        rest[1:3] = Field("counter 1", "counter"), Field("counter 1 total", "total")
    return (*fields, *rest)


def _distinct(fields: list[Field]) -> list[Field]:
    seen: dict[tuple[str, bool], int] = {}
    for i, each in enumerate(fields):
        count = seen[each.name, each.validation] = seen.get((each.name, each.validation), 0) + 1
        if count > 1 and each.name:
            fields[i] = replace(each, name=f"{each.name} {count}")
    return fields
