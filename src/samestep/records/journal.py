"""Sorts the events that one followed process wrote into its steps, and the pauses between them."""

import collections
import json
from dataclasses import dataclass, field
from typing import Any

from samestep.records.figures import Streams

Event = dict[str, Any]
# A model that runs without a backward in this many steps in a row is part of training, as a teacher is.
_ROUTINE_STEPS = 4


@dataclass
class Step:
    forwards: list[Event] = field(default_factory=list)
    updates: list[Event] = field(default_factory=list)


@dataclass
class Between:
    forwards: list[Event] = field(default_factory=list)
    """Those without a backward."""
    lines: list[str] = field(default_factory=list)
    """What was printed or logged from the first of them on."""
    arrays: list[Event] = field(default_factory=list)
    saved: list[Event] = field(default_factory=list)
    files: list[str] | None = None


def _in_order(events: list[tuple[str, Event]]) -> list[tuple[str, Event]]:
    """An update by hand is found only at the next backward. It came before the validation in between."""
    found, after_backward = list[tuple[str, Event]](), 0
    for each in events:
        found.insert(after_backward if each[1].get("by_hand") else len(found), each)
        after_backward = len(found) if each[0] == "backward" else after_backward
    return found


class Journal:
    def __init__(self, text: str) -> None:
        events = json.loads(f"[{text.replace(chr(10), ',')}]")
        self.forwards: list[Event] = [fields for event, fields in events if event == "forward"]
        self.choices: list[Event] = [fields for event, fields in events if event == "plan"]
        self.floors: list[int] = [fields["bits"] for event, fields in events if event == "floor"]
        self.rank: int = next((fields["rank"] for _, fields in reversed(events) if "rank" in fields), 0)
        self.steps: list[Step] = []
        self.pauses: dict[int, Between] = collections.defaultdict(Between)
        """By the step that each comes after."""
        self.loaded: dict[str, bool] = {}
        self.restored: set[str] = set()
        self._trained = {n for event, fields in events if event == "backward" for n in fields["forwards"]}
        self._sort(_in_order(events))
        self._drop_routine()

    def _sort(self, events: list[tuple[str, Event]]) -> None:
        streams, states, waiting, number = Streams(), dict[Any, Event](), list[Event](), 0
        batches: list[Event] = []
        for event, fields in events:
            # Without a module no validation is seen, so all that is printed may be of one.
            pause = self.pauses.get(len(self.steps)) if self.forwards else self.pauses[len(self.steps)]
            heard = pause.lines if pause and (pause.forwards or not self.forwards) else []
            if event == "forward":
                number, fields["kind"] = number + 1, tuple(fields["kind"])
                fields["state"] = states[fields["kind"]] = fields.get("state") or states[fields["kind"]]
                fields["batches"], batches = batches, []
                if number not in self._trained:
                    self.pauses[len(self.steps)].forwards.append(fields)
            elif event == "backward":
                waiting += [self.forwards[n - 1] for n in fields["forwards"] if n in self._trained]
                self._trained -= set(fields["forwards"])
            elif event == "update":
                heard += streams.unfinished()
                self.steps += [Step() for _ in range(len(self.steps), fields["step"])]
                self.steps[-1].forwards += waiting
                self.steps[-1].updates.append(fields)
                waiting = []
            elif event == "text":
                heard += streams.lines(fields["stream"], fields["text"])
            elif event == "array":
                self.pauses[len(self.steps)].arrays.append(fields)
            elif event == "batch":
                batches.append(fields)
            else:
                self._note_checkpoint(event, fields, has_begun=number > 0)
        self.pauses[len(self.steps)].lines += streams.unfinished()

    def _note_checkpoint(self, event: str, fields: Event, has_begun: bool) -> None:
        if event == "saved":
            self.pauses[len(self.steps)].saved.append(fields["parts"])
        elif event == "files" and fields["any"]:
            self.pauses[len(self.steps)].files = fields["new"]
        elif event == "loaded" and not self.steps:
            self.loaded[fields["path"]] = fields["is_own"]
        elif event == "restored" and not self.steps:
            self.restored.add(fields["generator"])

    def _drop_routine(self) -> None:
        """A model that is trained too, and here is in evaluation, is being validated however often it is."""
        if len(self.steps) <= _ROUTINE_STEPS:
            return
        kinds = [{each["kind"] for each in self.pauses[step].forwards} for step in range(_ROUTINE_STEPS)]
        trained = {each["kind"][0] for step in self.steps[:_ROUTINE_STEPS] for each in step.forwards}
        routine = {kind for kind in set.intersection(*kinds) if kind[1] or kind[0] not in trained}
        for pause in self.pauses.values() if routine else ():
            pause.forwards = [each for each in pause.forwards if each["kind"] not in routine]
