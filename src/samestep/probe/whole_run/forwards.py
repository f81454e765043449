"""Notes each call of a model, and either computes it or gives an earlier answer."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import controls, graphs, process, taps, tracing
from ..generation.recorder import Generation
from ..generation.tokens import unpadded_sums
from ..gradients import Backward, aside, is_in_backward, unwrapped
from ..modes.answers import Answers, question_of
from ..modes.choosing import Chooser
from ..precision import FP32, bits_of, model_bits
from ..summaries import batch_sums, key, paired_sum, random_states, sample_sums, squares_of
from ..tensors import is_plain, tensors_in
from .journal import Journal
from .models import Model

_NO_SUMS = [0, 0.0, 0.0]


class Forwards:
    def __init__(self, journal: Journal, chooser: Chooser, varied: bool) -> None:
        self._journal, self._chooser = journal, chooser
        self.step, self.can_skip = 1, False
        """The step that is under way. Updates by hand cannot be skipped."""
        self._answers, self._generation = Answers(varied), Generation(journal, chooser)
        self._models: dict[int, Model] = {}
        self.count = 0
        """Of the calls so far."""
        self.batches: list[Any] = []
        """Those that loaders have handed over since the last call."""
        self._routine: dict[Any, int] = {}
        """The kinds of call that the last step had too, with their counts: a teacher's, say."""
        self._calls: collections.Counter[Any] = collections.Counter()
        self._spans: collections.deque[tuple[int, range]] = collections.deque()
        """For this step's calls, the numbers of the graph's nodes that each made."""
        self._last_logged_state: dict[Any, Any] = {}
        self._sizes: set[Any] = set()
        self._rates: set[str] = set()
        self._bits = FP32
        self._first: float | None = None
        self.looks_for_first = True
        """Without a DataLoader, an epoch is told by the first sample coming again, up to the blocks."""
        self.has_evaluated = False
        """Whether this step has had a call that looks like validation, or no module is called at all."""
        self._before_model: Callable[[Any], None] = lambda _: None
        self._choose, self._skip = aside(self._choose_by), aside(self._skipped)
        self._before, self._after = aside(self._note_inputs), aside(self._note_outputs)

    def install(self, before_model: Callable[[Any], None], give_up: Callable[[str], None]) -> None:
        """`before_model` gets each outermost module before it runs with gradients and is computed."""
        self._before_model = aside(before_model)

        def call(original: Any, module: Any, args: Any, kwargs: Any) -> Any:
            if not self._is_a_model(module):
                return original(module, *args, **kwargs)
            if graphs.is_capturing():  # Reading the inputs would break the capture, and so the script.
                give_up(graphs.CAPTURED)
            return self._outermost(original, module, args, kwargs)

        taps.around_modules(call)
        taps.watch_autocast(lambda dtype: setattr(self, "_bits", min(self._bits, bits_of(dtype))))
        controls.dropout_listeners.append(lambda _, __, rate: self._rates.add(f"{rate:.6g}"))

    def computes(self) -> bool:
        return not self.can_skip or self._chooser.computes(self.step)

    def reached_by(self, call: Backward) -> list[int]:
        """The calls that these gradients go through. The latest is 0, and the one before it 1."""
        nodes = [node._sequence_nr() for node in call.nodes]
        return [self.count - number for number, span in self._spans if any(node in span for node in nodes)]

    def update_ends(self, next_step: int) -> None:
        self._generation.ends()
        if next_step > self.step:
            self.step, self._routine = next_step, dict(self._calls)
            self._calls.clear()
        self.has_evaluated = not self.count
        # An update by hand is found only after the next step's forward.
        while self._spans and self._spans[0][0] <= self.count - 8:
            self._spans.popleft()

    def _is_a_model(self, module: Any) -> bool:
        if id(module) not in self._models:
            if not isinstance(module, torch.jit.ScriptModule) and next(module.parameters(), None) is None:
                return False
            self._models[id(module)] = Model(module, len(self._models))
        # Inside an autograd.Function, as under reentrant checkpointing, the gradients only seem to be off.
        is_wrapped = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        is_own = threading.current_thread() is threading.main_thread()
        return is_own and not (is_wrapped or is_in_backward() or torch.jit.is_tracing())

    def _outermost(self, original: Any, module: Any, args: Any, kwargs: Any) -> Any:
        model, has_gradients = self._models[id(module)], torch.is_grad_enabled()
        is_training, kind = module.training and has_gradients, (model.number, module.training, has_gradients)
        tensors = [*tensors_in(args, "args"), *(tensors_in(kwargs, "kwargs") if kwargs else ())]
        named = [each for each in tensors if not each[1].requires_grad]
        if self._chooser.chooses and (is_training or kind in self._routine):
            self._choose(named)
        if isinstance(module, torch.nn.parallel.DistributedDataParallel) or _runs_a_whole_step(module):
            return self._in_wrapper(original, module, args, kwargs)
        self._calls[kind] += 1
        self.has_evaluated |= not is_training
        question, state = question_of(module, args, kwargs), model.state()
        is_new_state, self._last_logged_state[kind] = self._last_logged_state.get(kind) != state, state
        if is_training and self._chooser.chooses and (is_new_state or not self._answers.knows(question)):
            self._chooser.happens("mode" if is_new_state else "shape", self.step)
        if is_of_step := is_training or kind in self._routine:
            computes = self.computes() and (has_gradients or self._calls[kind] <= self._chooser.forwards)
        else:
            computes = self._chooser.validates(self.step, self._calls[kind])
        given = [each for each in (unwrapped(own) for _, own in named) if each.dim() and not each.is_nested]
        fields = {"kind": kind, **({"state": state, **process.rank()} if is_new_state else {})}
        if self.batches:
            fields["batches"], self.batches = self.batches, []
        first, inputs = torch.autograd._get_sequence_nr(), (args, kwargs)
        if computes or not self._answers.knows(question):
            output = self._computed(original, model, question, inputs, given, fields, computes)
        if not computes:
            self._skip(model, kind, given, fields, is_of_step)
        if not computes and self._answers.knows(question):
            output = self._answers.answer(
                question, [each for _, each in tensors], self._liveliness(is_training, kind)
            )
        self.count += 1
        if has_gradients:
            self._spans.append((self.count, range(first, torch.autograd._get_sequence_nr())))
        return output

    def _in_wrapper(self, original: Any, module: Any, args: Any, kwargs: Any) -> Any:
        """The models are inside it."""
        if torch.is_grad_enabled() and self.computes():
            self._before_model(module)
        elif torch.is_grad_enabled() and module.training and not _runs_a_whole_step(module):
            return module.module(*args, **kwargs)  # DDP would wait for the other ranks, and a backward.
        return original(module, *args, **kwargs)

    def _computed(
        self, original: Any, model: Model, question: Any, inputs: Any, given: Any, fields: Any, counts: bool
    ) -> Any:
        """Unless the call `counts`, it only finds the shapes of an answer."""
        if counts:
            tracing.watch(True)
            if torch.is_grad_enabled():
                self._before_model(model.module)
            fields |= self._before(model, fields["kind"], inputs, given)
        with contextlib.nullcontext() if counts else model.restoring_state_and_rng():
            output = taps.without_wrapper(original, model.module, *inputs)
        self._after(model, question, inputs, given, output, fields if counts else None)
        return output

    def _liveliness(self, is_training: bool, kind: Any) -> tuple[int, bool] | None:
        """The step, and whether its loss may spike. A batch that replaces one that was left out may not."""
        return (
            None
            if self._chooser.stands_still
            else (self.step, is_training and self._calls[kind] <= self._routine.get(kind, 1))
        )

    def _choose_by(self, named: list[tuple[str, Any]]) -> None:
        for name, tensor in named:
            self._chooser.sees(name, unwrapped(tensor), self.step)

    def _skipped(self, model: Model, kind: Any, given: list[Any], fields: Any, is_of_step: bool) -> None:
        self._generation.ends()
        if model.counters.known and not self._chooser.stands_still:
            model.advance()
        amounts = self._amounts(kind, given, fields)
        size = kind, amounts["samples"], amounts["integers"][0], amounts["floats"][0]
        if is_of_step and size in self._sizes and self._chooser.is_in_a_block(self.step):
            self._journal.hold("forward", fields, amounts)
        else:
            self._sizes.add(size)
            self._journal.write("forward", **fields, **amounts)

    def _amounts(self, kind: Any, given: list[Any], fields: Any) -> dict[str, Any]:
        self.looks_for_first &= not self._chooser.is_in_a_block(self.step)
        if self.looks_for_first and given and kind[2] and is_plain(given[0]) and given[0].numel():
            sums = sample_sums(given[0]).tolist()
            self._first = sums[0] if self._first is None else self._first
            fields |= {"has_first": True} if self._first in sums else {}
        floats = [each for each in given if each.is_floating_point()]
        integers = [each for each in given if not each.is_floating_point()]
        return {
            "samples": given[0].shape[0] if given else 0,
            "integers": batch_sums(integers) if integers else _NO_SUMS,
            "floats": batch_sums(floats) if floats else _NO_SUMS,
        }

    def _note_inputs(self, model: Model, kind: Any, inputs: Any, given: list[Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        fields |= self._amounts(kind, given, fields)
        if kind[1] and kind[2] and self._chooser.is_light(self.step):
            return fields | {"is_light": True}
        if self._calls[kind] == 1:
            model.list_parts()
            held = [*(weight for _, weight in model.weights), *model.module.buffers()]
            fields |= {"weights": squares_of(held), "random": random_states()}
        if kind[1] and kind[2]:
            self._generation.ends()
            model.training_begins()
        else:
            self._generation.call_begins(model.number, self.count + 1, *inputs)
        self._rates.clear()
        return fields

    def _note_outputs(
        self, model: Model, question: Any, inputs: Any, given: list[Any], output: Any, fields: Any
    ) -> None:
        if fields and fields.pop("is_light", False):
            self._journal.write(
                "forward", **fields, outputs=_NO_SUMS, scalars=_NO_SUMS, dropout=[], call=self.count + 1
            )
            return
        self._answers.remember(question, output)
        if not fields:
            return
        tensors = [unwrapped(each) for _, each in tensors_in(output)]
        if "random" in fields:
            self._bits = min(self._bits, model_bits(model.module))
            fields["random_after"] = random_states()
        if is_training := fields["kind"][1] and fields["kind"][2]:
            model.training_ends()
        elif given:
            batched = [each for each in tensors if each.dim() and not each.is_nested]
            fields["paired"] = paired_sum(given, batched)
            fields["sample_shape"] = key(sorted(tuple(each.shape[1:]) for each in given))
            fields |= unpadded_sums(inputs[0], inputs[1], batched)
            fields |= {"has_nan": True} if any(is_plain(own) and own.isnan().any() for own in tensors) else {}
        self._journal.write(
            "forward",
            **fields,
            outputs=batch_sums(each for each in tensors if each.dim()),
            scalars=batch_sums(each for each in tensors if not each.dim()),
            dropout=sorted(self._rates),
            bits=self._bits,
            call=self.count + 1,
        )
        if not is_training:
            self._generation.call_ends(output)


def _runs_a_whole_step(module: Any) -> bool:
    """Under DDP, Lightning puts its training_step in the place of forward. The models are inside that."""
    return "forward" in vars(module) and hasattr(module, "training_step")
