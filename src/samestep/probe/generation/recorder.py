"""Strings a model's calls together into sequences, and notes the distribution of each token.

A call belongs to a sequence once another has gone on from it. So one that only scores is in none.
"""

from __future__ import annotations

import atexit
import itertools
from dataclasses import dataclass, field
from typing import Any, Optional

import torch

from ..gradients import aside
from ..modes.choosing import Chooser
from ..whole_run.journal import Journal
from .choices import Choices
from .prompts import best_match
from .tokens import carries_state, distributions, logits_in, tokens_and_mask

_MOST_TOKENS = 1 << 16
"""In one run. Later ones are compared as any other forward is."""
_MOST_LONE, _TOP = 256, 8

Following = dict[int, Optional[int]]
"""For each row of a call that the next goes on from, the token that it has gained. None if it has ended."""


@dataclass
class _Sequence:
    tokens: list[int]
    """The prompt, and what followed."""
    number: int | None = None
    """It has one once its first token has been noted."""
    made: int = 0
    has_ended: bool = False
    fed: int | None = None
    """Its place among the other run's sequences."""


@dataclass
class _Call:
    model: int
    number: int
    shape: tuple[int, int]
    rows: list[list[int]]
    """The tokens that it was given."""
    kept: list[list[bool]] | None
    positions: list[int]
    """Where each row's next token is predicted."""
    sequences: list[_Sequence] = field(default_factory=list)
    goes_on: bool = False
    logits: Any = None
    last: Any = None
    """A copy of the logits at the positions, since scripts edit them in place."""
    own: list[int] | None = None
    given: list[int] | None = None
    """The tokens that the script chose, and those that it was handed."""
    peaks: list[float] | None = None
    """The norm of each distribution that they were drawn from."""

    def row(self, index: int) -> list[int]:
        tokens = self.rows[index][: self.positions[index] + 1]
        return [*itertools.compress(tokens, self.kept[index])] if self.kept else tokens


def _gained(call: _Call, index: int, context: list[int], earlier_position: int) -> int | None:
    """The token that a row has beyond this context. In a buffer of fixed length, it is not the last."""
    usual = call.positions[index]
    for position in (each for each in (usual, earlier_position + 1) if each < call.shape[1]):
        call.positions[index] = position
        own = call.row(index)
        if own[1:] and own[:-1] == context[1 - len(own) :] and not (call.kept and own == context):
            return own[-1]
    call.positions[index] = usual
    return None


class Generation:
    def __init__(self, journal: Journal, chooser: Chooser) -> None:
        self._journal, self._chooser, self._choices = journal, chooser, Choices(self._chosen)
        self._call: _Call | None = None
        self._numbers, self._noted, self._lone = itertools.count(), 0, 0
        self._unfed: dict[int, Any] | None = None
        """The prompts of the other run's sequences that none here has matched yet."""
        atexit.register(self.ends)

    def ends(self) -> None:
        """Anything but another call that may generate has come."""
        if self._call:
            aside(self._settle)(None)

    def call_begins(self, model: int, number: int, args: Any, kwargs: Any) -> None:
        tokens, mask = tokens_and_mask(args, kwargs)
        if tokens is None or self._noted >= _MOST_TOKENS:
            self.ends()
            return
        kept, width = None if mask is None else mask.tolist(), tokens.shape[1]
        positions = [width - 1] * len(tokens)
        if kept and width > 1:
            positions = [width - 1 - row[::-1].index(True) if True in row else 0 for row in kept]
        call = _Call(
            model, number, (len(tokens), width), tokens.tolist(), kept if width > 1 else None, positions
        )
        earlier, tokens = self._call, None
        if earlier and earlier.logits is not None and earlier.model == model:
            tokens = self._next_tokens(earlier, call, carries_state(args, kwargs))
        self._settle(tokens)
        if earlier and tokens:
            call.goes_on, call.sequences = True, [earlier.sequences[row] for row in tokens]
        self._call = call

    def call_ends(self, output: Any) -> None:
        if not (call := self._call):
            return
        logits = logits_in(output, call.shape[0])
        if logits is None or logits.shape[1] not in (1, call.shape[1]):
            self._call = None
            return
        call.logits = logits.detach()
        self._take_last(call)
        self._choices.listen(call.shape[0], logits.shape[-1])

    @staticmethod
    def _take_last(call: _Call) -> None:
        positions = call.positions if call.logits.shape[1] > 1 else [0] * call.shape[0]
        call.last = call.logits[[*range(call.shape[0])], positions]

    def _next_tokens(self, earlier: _Call, call: _Call, has_state: bool) -> Following | None:
        contexts = [each.tokens for each in self._sequences(earlier)]
        if call.shape[1] == 1:
            return self._after_cache(earlier, [row[0] for row in call.rows], has_state)
        found, free = Following(), iter(range(len(contexts)))
        for index in range(call.shape[0]):
            for row in free:
                if (token := _gained(call, index, contexts[row], earlier.positions[row])) is not None:
                    found[row] = token
                    break
                # A row that has ended may gain only padding, which its mask hides.
                if call.kept and call.row(index) in (contexts[row], contexts[row][:-1]):
                    found[row] = None
                    break
            else:
                return None
        return found if any(each is not None for each in found.values()) else None

    def _after_cache(self, earlier: _Call, tokens: list[int], has_state: bool) -> Following | None:
        """Only the new tokens are given. Rows keep their order, and those that have ended may be dropped."""
        if self._choices.has_beams:
            return None
        if len(tokens) == earlier.shape[0]:
            is_chosen = bool(earlier.given) and any(a == b for a, b in zip(tokens, earlier.given or ()))
            is_unseen = (
                not earlier.given
                and (has_state or earlier.goes_on)
                and earlier.shape[1] + earlier.goes_on > 1
            )
            return (
                dict(enumerate(tokens)) if is_chosen or is_unseen or (has_state and earlier.goes_on) else None
            )
        rows = iter(enumerate(earlier.given or ()))
        found: Following = {next((row for row, own in rows if own == token), -1): token for token in tokens}
        return None if -1 in found else found

    def _sequences(self, call: _Call) -> list[_Sequence]:
        call.sequences = call.sequences or [_Sequence(call.row(i)) for i in range(call.shape[0])]
        return call.sequences

    def _chosen(self, scores: Any, tokens: Any, is_drawn: bool, order: Any) -> Any:
        # A script that draws may look at the likeliest token too.
        if not (call := self._call) or call.peaks or (call.own and not is_drawn):
            return None
        if not call.sequences and call.logits.shape[1] > 1 and order is None:
            self._find_positions(call, scores.log() if is_drawn else scores)
        call.own = tokens.view(-1).tolist()
        if is_drawn:
            call.peaks = (scores.double().norm(dim=1) / scores.double().sum(1)).tolist()
        wanted = [self._fed(each, is_drawn) for each in self._sequences(call)]
        call.given = [own if each is None else each for own, each in zip(call.own, wanted)]
        return None if call.given == call.own else tokens.new_tensor(call.given)[:, None]

    def _find_positions(self, call: _Call, scores: Any) -> None:
        """Rows may be padded on the right without a mask. Then the scores tell which logits were used."""
        values, indices = scores.double().topk(min(_TOP, scores.shape[1]))
        for row, position in enumerate(call.positions):
            is_finite = values[row].isfinite()
            own, known = values[row][is_finite], call.logits[row][:, indices[row][is_finite]].double()
            fits = torch.cosine_similarity(known - known.mean(1, keepdim=True), own - own.mean(), 1)
            if len(own) > 3 and fits.max() > 1 - 1e-9 > fits[position]:
                call.positions[row] = int(fits.argmax())
                self._take_last(call)

    def _fed(self, sequence: _Sequence, is_drawn: bool) -> int | None:
        fed = self._chooser.tokens
        if self._unfed is None:
            self._unfed = {number: prompt for number, (prompt, _, _) in enumerate(fed)}
        if sequence.fed is None and not sequence.made:
            sequence.fed = best_match(sequence.tokens, self._unfed)
            self._unfed.pop(sequence.fed, None)  # type: ignore[arg-type]
        if sequence.fed is None or sequence.has_ended:
            return None
        _, tokens, was_drawn = fed[sequence.fed]
        return tokens[sequence.made] if sequence.made < len(tokens) and (is_drawn or not was_drawn) else None

    def _settle(self, following: Following | None) -> None:
        """Notes the last call, if it has generated. `following` are the tokens that came next."""
        call, self._call = self._call, None
        self._choices.stop()
        if not call or call.last is None:
            return
        # A sequence may end with its first token. The records tell that from a call that only scores.
        if is_lone := not (following or call.goes_on):
            fed = self._chooser.tokens
            claimed = [each.fed for each in call.sequences if each.fed is not None]
            freed = {number: fed[number][0] for number in claimed if fed[number][1][1:]}
            self._unfed = dict(sorted(((self._unfed or {}) | freed).items())) if freed else self._unfed
            self._lone += call.shape[0]
            if not call.given or (self._lone > _MOST_LONE + self._noted):
                return
        logs, sketches = distributions(call.last)
        tops = logs.argmax(1).tolist()
        gained = [(following or {}).get(row) for row in range(len(tops))]
        tokens = [
            own if own is not None or not call.given else call.given[row] for row, own in enumerate(gained)
        ]
        places = [
            own if own is not None and 0 <= own < logs.shape[1] else top for own, top in zip(tokens, tops)
        ]
        chances = logs[[*range(len(tops))], places].clamp(min=-1e4).tolist()
        rows = []
        for row, sequence in enumerate(self._sequences(call)):
            if sequence.has_ended:
                continue
            sequence.has_ended = row in (following or {}) and gained[row] is None
            found = {
                "is_lone": is_lone,
                "is_fed": sequence.fed is not None,
                "token": tokens[row],
                "log_probability": chances[row],
                "sketch": sketches[row],
            }
            found |= {"own": call.own[row] if call.own else tokens[row], "top": tops[row]}
            found |= {"peak": call.peaks[row] if call.peaks else None}
            found["place"] = [call.number, row, call.shape[0], call.positions[row], call.shape[1]]
            if sequence.number is None:
                sequence.number, found["prompt"] = next(self._numbers), [*sequence.tokens]
            rows.append({"sequence": sequence.number, **found})
            sequence.tokens.append(places[row] if tokens[row] is None else tokens[row])  # type: ignore[arg-type]
            sequence.made += 1
        self._noted += len(rows) * (not is_lone)
        self._journal.write("tokens", rows=rows)
