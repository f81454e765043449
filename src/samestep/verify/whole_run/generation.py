"""Compares what two runs generated, token by token, however their calls were batched or cached."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from samestep.probe.generation.prompts import best_match
from samestep.records.course import Pause, Prediction, Sequence
from samestep.verify.thresholds import CLEAR, FIRST_TOKEN_ROOM, STAYS_SMALL


@dataclass(frozen=True)
class Token:
    """Both sides' predictions after the same tokens. Sequences and tokens count from 1."""

    sequence: int
    number: int
    old: Prediction
    new: Prediction

    @property
    def error(self) -> float:
        return math.dist(self.old.sketch, self.new.sketch)

    @property
    def gap(self) -> float | None:
        """In log-probability, if both are of the same token."""
        tokens = {each.top if each.token is None else each.token for each in (self.old, self.new)}
        return abs(self.new.log_probability - self.old.log_probability) if len(tokens) == 1 else None

    def __str__(self) -> str:
        return f"token {self.number} of sequence {self.sequence}"


@dataclass(frozen=True)
class Difference:
    token: Token
    error: float
    words: list[str]
    is_in_logits: bool = False


class Generated:
    def __init__(self, old: Pause, new: Pause) -> None:
        self._old, self._new = old.sequences, new.sequences
        own = [each.validation for each in (old, new) if each.validation]
        self._is_computed = (
            old.is_complete and new.is_complete and all(v.calls == v.computed_calls for v in own)
        )
        self._pairs = dict(self._paired(by_order=self._is_computed and len({v.earlier for v in own}) == 1))
        self._tokens = {number: [*self._common(number, own)] for number, own in self._pairs.items()}
        every = (token for own in self._tokens.values() for token in own)
        self.tokens = sorted(every, key=lambda each: (each.number, each.sequence))

    def _paired(self, by_order: bool) -> Iterator[tuple[int, Sequence]]:
        """Each of the actual sequences, with the index of the expected one."""
        free, left = {i: each.prompt for i, each in enumerate(self._old)}, []
        for own in self._new:
            if (found := best_match(own.prompt, free)) is None:
                left.append(own)
            else:
                del free[found]
                yield found, own
        yield from zip(free, left, strict=True) if by_order and len(free) == len(left) else ()

    def _common(self, index: int, new: Sequence) -> Iterator[Token]:
        old = self._old[index]
        # In a batch, the end of a longer prompt may be fed as if it were generated.
        skips = [_forced(old, new.prompt), _forced(new, old.prompt)]
        pairs = zip(old.predictions[skips[0] :], new.predictions[skips[1] :], strict=False)
        for number, (own, other) in enumerate(pairs, 1):
            yield Token(index + 1, number, own, other)
            if own.token != other.token:
                return

    @property
    def is_whole(self) -> bool:
        """Whether each sequence was compared to its end, or to where the calls were no longer computed."""
        if not self._is_computed:
            return bool(self.tokens)
        reaches = (self._reaches_an_end(index) for index in self._pairs)
        return len(self._pairs) == len(self._old) == len(self._new) and all(reaches) and not self._is_unsure()

    def _reaches_an_end(self, index: int) -> bool:
        last = self._tokens[index][-1:]
        ends = self._old[index].predictions[-1], self._pairs[index].predictions[-1]
        return any(each.old is ends[0] or each.new is ends[1] for each in last)

    def _is_unsure(self) -> bool:
        """Whether the sides chose other tokens, and it was not seen from what."""
        return any(_chose_otherwise(each) and not self._must_choose_alike(each) for each in self.tokens)

    def _must_choose_alike(self, token: Token) -> bool:
        is_greedy = any(
            all(each.own in (None, each.top) for sequence in side for each in sequence.predictions)
            for side in (self._old, self._new)
        )
        return is_greedy or (token.old.place[2] == token.new.place[2] and token.old.peak == token.new.peak)

    def first_difference(self) -> Difference | None:
        """Its error is the largest of all. The token is the first that stands out from the rounding."""
        if not self.tokens:
            return None
        errors = [each.error for each in self.tokens]
        limit = min(max(CLEAR, FIRST_TOKEN_ROOM * min(errors)), max(errors) / 3)
        token = next(each for each in self.tokens if each.error >= limit)
        if max(errors) <= CLEAR and (found := next(self._of_choices(), None)):
            return found
        words = [f"The logits first differ at {token}: its distribution is off by {token.error:.1e}."]
        old, new = self._old[token.sequence - 1].prompt, self._pairs[token.sequence - 1].prompt
        words += (
            ["The prompt is another, unless that is padding."] if token.number == 1 and old != new else []
        )
        return Difference(token, max(errors), words, is_in_logits=True)

    def _of_choices(self) -> Iterator[Difference]:
        for token in self.tokens:
            old, new, lead = token.old, token.new, f"The logits agree, but for {token} it"
            if old.peak and new.peak and (error := abs(new.peak / old.peak - 1)) > STAYS_SMALL:
                hint = "Look at the temperature, top-k, top-p and any penalty."
                yield Difference(token, error, [f"{lead} draws from another distribution.", hint])
            elif _chose_otherwise(token) and self._must_choose_alike(token):
                yield Difference(token, 1, [f"{lead} chooses {new.own}, not {old.own}."])
            elif old.own == new.own and None not in (old.token, new.token) and old.token != new.token:
                yield Difference(token, 1, [f"{lead} goes on with {new.token}, not {old.token}."])
        yield from self._of_lengths() if self._is_computed and len(self._old) == len(self._new) else ()

    def _of_lengths(self) -> Iterator[Difference]:
        """In a batch, a sequence that has ended is padded until the longest has."""
        longest = [max(map(_length, side)) for side in (self._old, self._new)]
        for index, own in self._pairs.items():
            last, sides = self._tokens[index][-1:], (self._old[index], own)
            old, new = (_length(each) - _forced(each, other.prompt) for each, other in (sides, sides[::-1]))
            if (
                old == new
                or not last
                or last[0].old.token != last[0].new.token
                or not self._reaches_an_end(index)
            ):
                continue
            if sides[new > old].predictions[-1].place[2] == 1 or max(old, new) > longest[new < old]:
                tokens = "1 token" if new == 1 else f"{new} tokens"
                words = f"The logits agree, but sequence {index + 1} has {tokens}, not {old}."
                yield Difference(last[0], 1, [words])

    def distance(self) -> float:
        """The mean error of a distribution."""
        return sum(each.error for each in self.tokens) / len(self.tokens) if self.tokens else math.inf

    def gaps(self) -> tuple[float, float]:
        """The mean and the largest difference in a token's log-probability."""
        gaps = [gap for each in self.tokens if (gap := each.gap) is not None] or [0.0]
        return sum(gaps) / len(gaps), max(gaps)

    @property
    def sequences(self) -> int:
        return len(self._pairs)


def _chose_otherwise(token: Token) -> bool:
    """Two draws from one distribution are no other choice, and neither is a tie."""
    old, new = token.old, token.new
    is_tie = (old.own, new.own) == (old.top, new.top)
    return None not in (old.own, new.own) and old.own != new.own and not (is_tie or (old.peak and new.peak))


def _length(sequence: Sequence) -> int:
    return sum(each.token is not None for each in sequence.predictions)


def _forced(sequence: Sequence, prompt: list[int]) -> int:
    """How many of the sequence's tokens are the end of this longer prompt."""
    count = len(prompt) - len(sequence.prompt)
    tokens = [each.token for each in sequence.predictions[: max(0, count)]]
    return count if 0 < count < len(sequence.predictions) and [*sequence.prompt, *tokens] == prompt else 0
