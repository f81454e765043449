"""Sorts the events that one followed process wrote into its steps, and the pauses between them.

A journal can be long, so it is read as a stream, and only the pauses are kept.
"""

import base64
import collections
import gzip
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from samestep.records.figures import Streams

Event = dict[str, Any]
# A model that runs without a backward in this many steps in a row is part of training, as a teacher is.
_ROUTINE_STEPS = 4
_MOST_SAVES = 16


@dataclass
class Step:
    """One step, or the mean of several that are alike."""

    last: int
    count: int = 1
    forwards: list[Event] = field(default_factory=list)
    backwards: list[Event] = field(default_factory=list)
    updates: list[Event] = field(default_factory=list)
    dropped: int = 0
    """How many batches it left out on seeing a stand-in loss."""

    @property
    def is_computed(self) -> bool:
        return all("weights" in each for each in self.updates)


@dataclass
class Between:
    forwards: list[Event] = field(default_factory=list)
    """Those without a backward."""
    lines: list[str] = field(default_factory=list)
    """What was printed or logged from the first of them on."""
    tokens: list[Event] = field(default_factory=list)
    arrays: list[Event] = field(default_factory=list)
    saved: list[Event] = field(default_factory=list)
    files: list[str] | None = None


class Journal:
    def __init__(self, packed: str, counts_dropped: bool) -> None:
        """With `counts_dropped`, a batch that is left out in a skipped step is no validation."""
        self._packed, self._counts_dropped = packed, counts_dropped
        self.rank = self.forwards = self.steps = 0
        self.choices: list[Event] = []
        self.floors: list[int] = []
        self.bits: set[int] = set()
        self.sizes: set[Any] = set()
        self.skips_forwards = False
        self._is_trained = bytearray()
        """For each forward, whether a backward reaches it."""
        self._validating: set[Any] = set()
        """The kinds of call that were computed, and had no backward."""
        self._survey()
        self.pauses: dict[int, Between] = collections.defaultdict(Between)
        """By the step that each comes after. This and the next two are whole once `read` has ended."""
        self.loaded: dict[str, bool] = {}
        self.restored: set[str] = set()
        self._saves: list[int] = []
        self._done, self._routine, self._models = 0, set[Any](), set[int]()

    def _events(self) -> Iterator[tuple[str, Event]]:
        with gzip.open(io.BytesIO(base64.b64decode(self._packed)), "rt") as lines:
            # The kill may have cut the last line short.
            yield from (json.loads(line) for line in lines if line.endswith("\n"))

    def _survey(self) -> None:
        for event, fields in self._events():
            self.rank = fields.get("rank", self.rank)
            if event == "forward":
                self._is_trained.append(False)
                self._note_size(fields)
            elif event == "backward":
                for back in fields["forwards"]:
                    self._is_trained[-1 - back] = True
            elif event == "update":
                self.steps = fields["step"]
            elif event == "plan":
                self.choices.append(fields)
            elif event == "floor":
                self.floors.append(fields["bits"])
        self.forwards = len(self._is_trained)

    def _note_size(self, forward: Event) -> None:
        self.skips_forwards |= "outputs" not in forward
        self.bits.update([forward["bits"]] if "bits" in forward else [])
        if not forward.get("is_mean"):
            counts = forward["samples"], forward["integers"][0], forward["floats"][0]
            self.sizes.add((tuple(forward["kind"][1:]), *counts))

    def _in_order(self) -> Iterator[tuple[str, Event]]:
        """An update by hand is found only at the next backward. It came before the validation in between."""
        since_backward: list[tuple[str, Event]] = []
        for each in self._events():
            if each[1].get("by_hand"):
                yield each
                continue
            since_backward.append(each)
            if each[0] in ("backward", "update"):
                yield from since_backward
                since_backward = []
        yield from since_backward

    def read(self) -> Iterator[Step]:
        """It can be read once."""
        streams, states, number, held = Streams(), dict[Any, Event](), 0, 0
        unreached, step, coming = dict[int, Event](), None, Step(0)
        for event, fields in self._in_order():
            if event == "forward":
                number, fields["kind"] = number + 1, tuple(fields["kind"])
                fields["state"] = states[fields["kind"]] = fields.get("state") or states[fields["kind"]]
                if self._is_trained[number - 1]:
                    unreached[number] = fields
                else:
                    coming.dropped += self._untrained(fields)
            elif event == "backward":
                reached = (unreached.pop(number - back, None) for back in fields["forwards"])
                coming.forwards += (own := [*filter(None, reached)])
                held = held * fields.get("adds", False) + sum(each["samples"] for each in own)
                coming.backwards.append(fields)
            elif event == "update":
                self._heard().extend(streams.unfinished())
                fields["held"] = held
                if step and fields["step"] > step.last:
                    yield step
                step, coming = self._joined(step, coming, fields), Step(0)
            elif event == "text":
                self._heard().extend(streams.lines(fields["stream"], fields["text"]))
            else:
                self._note_other(event, fields)
        self.pauses[self._done].lines += streams.unfinished()
        yield from filter(None, [step])

    def _joined(self, step: Step | None, coming: Step, update: Event) -> Step:
        """The step that the update belongs to, with what has come since the update before."""
        if not step or update["step"] > step.last:
            step = Step(update["step"], update.get("steps", 1))
        step.forwards += coming.forwards
        step.backwards += coming.backwards
        step.dropped += coming.dropped
        step.updates.append(update)
        if self._done < step.last == _ROUTINE_STEPS + 1:
            self._drop_routine()
        if (done := step.last) <= _ROUTINE_STEPS:
            self._models.update(each["kind"][0] for each in step.forwards)
        self._done = done
        return step

    def _untrained(self, forward: Event) -> bool:
        """Puts it into its pause, unless it is routine or was dropped. Returns whether it was dropped."""
        kind = forward["kind"]
        if "outputs" in forward:
            self._validating.add(kind)
        if self._counts_dropped and kind[1] and kind[2] and kind not in self._validating:
            return True
        if kind not in self._routine:
            self.pauses[self._done].forwards.append(forward)
        return False

    def _heard(self) -> list[str]:
        """Without a module no validation is seen, so all that is printed may be of one."""
        pause = self.pauses.get(self._done) if self.forwards else self.pauses[self._done]
        return pause.lines if pause and (pause.forwards or not self.forwards) else []

    def _note_other(self, event: str, fields: Event) -> None:
        if event == "array":
            self.pauses[self._done].arrays.append(fields)
        elif event == "tokens":
            self.pauses[self._done].tokens += fields["rows"]
        elif event == "saved":
            self._note_saved(fields)
        elif event == "files" and fields["any"]:
            self.pauses[self._done].files = fields["new"]
        elif event == "loaded" and not self._done:
            self.loaded[fields["path"]] = fields["is_own"]
        elif event == "restored" and not self._done:
            self.restored.add(fields["generator"])

    def _note_saved(self, fields: Event) -> None:
        """Single tensors take room, and so are kept only for the first saves and the last."""
        if self._saves[-1:] != [self._done]:
            self._saves.append(self._done)
            for each in self.pauses[self._saves[-2]].saved if len(self._saves) > _MOST_SAVES + 1 else ():
                del each["tensors"]
        self.pauses[self._done].saved.append(fields)

    def _drop_routine(self) -> None:
        """A model that is trained too, and here is in evaluation, is being validated however often it is."""
        kinds = [{each["kind"] for each in self.pauses[step].forwards} for step in range(_ROUTINE_STEPS)]
        self._routine = {kind for kind in set.intersection(*kinds) if kind[1] or kind[0] not in self._models}
        for pause in self.pauses.values():
            pause.forwards = [each for each in pause.forwards if each["kind"] not in self._routine]
