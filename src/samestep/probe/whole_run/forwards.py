"""Notes each call of a model, and either computes it or gives an earlier answer."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import controls, names, process, taps
from ..gradients import Backward, aside, is_in_backward, unwrapped
from ..modes.answers import Answers, question_of
from ..modes.choosing import Chooser
from ..precision import FP32, bits_of, model_bits
from ..summaries import batch_sums, key, paired_sum, random_states, sample_sums, squares_of
from ..tensors import is_plain, tensors_in
from .journal import Journal

# The layers that are known to act otherwise in evaluation.
_MODAL = ("Drop", "BatchNorm", "InstanceNorm", "Attention", "LSTM", "GRU", "RNN")


class _Model:
    """An outermost module, with its parts listed once: to walk them takes longer than a skipped step."""

    def __init__(self, module: Any, number: int) -> None:
        self.module, self.number = module, number
        self.list_parts()

    def list_parts(self) -> None:
        self.weights = [(names.canonical(name), each) for name, each in self.module.named_parameters()]
        kinds = ((type(each).__name__, each) for each in self.module.modules())
        self._modal = [(kind, each) for kind, each in kinds if any(word in kind for word in _MODAL)]

    def in_evaluation(self) -> list[str]:
        kinds = sorted({kind for kind, each in self._modal if not each.training})
        return kinds if self.module.training else ["the model"]

    def frozen(self) -> list[str]:
        return [name for name, weight in self.weights if not weight.requires_grad]


class Forwards:
    def __init__(self, journal: Journal, chooser: Chooser, varied: bool) -> None:
        self._journal, self._chooser = journal, chooser
        self.step, self.can_skip = 1, False
        """The step that is under way. Updates by hand cannot be skipped."""
        self._answers = Answers(varied)
        self._models: dict[int, _Model] = {}
        self._count = 0
        self._routine: set[Any] = set()
        """The kinds of call that the last step had too, such as a teacher's. They are no validation."""
        self._calls: collections.Counter[Any] = collections.Counter()
        self._spans: dict[int, range] = {}
        """For this step's calls, the numbers of the graph's nodes that each made."""
        self._last_logged_state: dict[Any, Any] = {}
        self._rates: set[str] = set()
        self._bits = FP32
        self._first: float | None = None
        self.looks_for_first = True
        """Without a DataLoader, an epoch is told by the first sample coming again."""
        self.has_evaluated = False
        """Whether this step has had a call that looks like validation, or no module is called at all."""
        self._before, self._after = aside(self._note_inputs), aside(self._note_outputs)

    def install(self, before_model: Callable[[Any], None]) -> None:
        """`before_model` gets each outermost module before it runs with gradients."""

        def call(original: Any, module: Any, args: Any, kwargs: Any) -> Any:
            if not self._is_a_model(module):
                return original(module, *args, **kwargs)
            if torch.is_grad_enabled():
                before_model(module)
            return self._outermost(original, module, args, kwargs)

        taps.around_modules(call)
        taps.watch_autocast(lambda dtype: setattr(self, "_bits", min(self._bits, bits_of(dtype))))
        controls.dropout_listeners.append(lambda _, __, rate: self._rates.add(f"{rate:.6g}"))

    def computes(self) -> bool:
        return not self.can_skip or self._chooser.computes(self.step)

    def reached_by(self, call: Backward) -> list[int]:
        """The numbers of the calls that these gradients go through."""
        nodes = [node._sequence_nr() for node in call.nodes]
        return [number for number, span in self._spans.items() if any(node in span for node in nodes)]

    def update_ends(self, next_step: int) -> None:
        if next_step > self.step:
            self.step, self._routine = next_step, set(self._calls)
            self._calls.clear()
        self.has_evaluated = not self._count
        # An update by hand is found only after the next step's forward.
        self._spans = {number: span for number, span in self._spans.items() if number > self._count - 8}

    def _is_a_model(self, module: Any) -> bool:
        if id(module) not in self._models:
            if not isinstance(module, torch.jit.ScriptModule) and next(module.parameters(), None) is None:
                return False
            self._models[id(module)] = _Model(module, len(self._models))
        # Inside an autograd.Function, as under reentrant checkpointing, the gradients only seem to be off.
        is_wrapped = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        is_own = threading.current_thread() is threading.main_thread()
        return is_own and not (is_wrapped or is_in_backward() or torch.jit.is_tracing())

    def _outermost(self, original: Any, module: Any, args: Any, kwargs: Any) -> Any:
        is_ddp = isinstance(module, torch.nn.parallel.DistributedDataParallel)
        is_training = module.training and torch.is_grad_enabled()
        if (
            is_ddp and is_training and not self.computes()
        ):  # It would wait for the other ranks, and a backward.
            return module.module(*args, **kwargs)
        if is_ddp or _runs_a_whole_step(module):
            return original(module, *args, **kwargs)
        model, has_gradients = self._models[id(module)], torch.is_grad_enabled()
        self._calls[kind := (model.number, module.training, has_gradients)] += 1
        self.has_evaluated |= not is_training
        question, first = question_of(module, args, kwargs), torch.autograd._get_sequence_nr()
        state = {"evaluating": model.in_evaluation(), "frozen": model.frozen()}
        is_new_state, self._last_logged_state[kind] = self._last_logged_state.get(kind) != state, state
        if is_training and (is_new_state or not self._answers.knows(question)):
            self._chooser.happens("mode" if is_new_state else "shape", self.step)
        if is_training or kind in self._routine:
            computes = self.computes() and (has_gradients or self._calls[kind] <= self._chooser.forwards)
        else:
            computes = self._chooser.validates(self.step, self._calls[kind])
        given = self._given([args, kwargs])
        fields = self._before(model, kind, given, computes) | ({"state": state} if is_new_state else {})
        if computes or not self._answers.knows(question):
            with contextlib.nullcontext() if computes else _restoring_buffers_and_rng(module):
                output = taps.without_wrapper(original, module, args, kwargs)
            fields |= self._after(
                model, question, output, computes, "random" in fields, [] if is_training else given
            )
        if not computes and self._answers.knows(question):
            output = self._answers.answer(question, {"args": args, "kwargs": kwargs})
        self._count += 1
        if has_gradients:
            self._spans[self._count] = range(first, torch.autograd._get_sequence_nr())
        self._journal.write("forward", kind=kind, **fields, **(process.rank() if is_new_state else {}))
        return output

    @staticmethod
    def _given(inputs: Any) -> list[Any]:
        given = [unwrapped(each) for _, each in tensors_in(dict(enumerate(inputs))) if not each.requires_grad]
        return [each for each in given if each.dim() and not each.is_nested]

    def _note_inputs(self, model: _Model, kind: Any, given: list[Any], computes: bool) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "samples": len(given[0]) if given else 0,
            "integers": batch_sums(each for each in given if not each.is_floating_point()),
            "floats": batch_sums(each for each in given if each.is_floating_point()),
        }
        if self.looks_for_first and given and kind[2] and is_plain(given[0]) and given[0].numel():
            sums = sample_sums(given[0])
            self._first = float(sums[0]) if self._first is None else self._first
            fields["has_first"] = bool((sums == self._first).any())
        if computes and self._calls[kind] == 1:
            model.list_parts()
            held = [*(weight for _, weight in model.weights), *model.module.buffers()]
            fields |= {"weights": squares_of(held), "random": random_states()}
        self._rates.clear()
        return fields

    def _note_outputs(
        self, model: _Model, question: Any, output: Any, computes: bool, is_first: bool, given: list[Any]
    ) -> dict[str, Any]:
        self._answers.remember(question, output)
        if not computes:
            return {}
        tensors = [unwrapped(each) for _, each in tensors_in(output)]
        fields: dict[str, Any] = {}
        if is_first:
            self._bits = min(self._bits, model_bits(model.module))
            fields["random_after"] = random_states()
        if given:
            fields["paired"] = paired_sum(
                given, [each for each in tensors if each.dim() and not each.is_nested]
            )
            fields["sample_shape"] = key(sorted(tuple(each.shape[1:]) for each in given))
        return fields | {
            "outputs": batch_sums(each for each in tensors if each.dim()),
            "scalars": batch_sums(each for each in tensors if not each.dim()),
            "dropout": sorted(self._rates),
            "bits": self._bits,
        }


def _runs_a_whole_step(module: Any) -> bool:
    """Under DDP, Lightning puts its training_step in the place of forward. The models are inside that."""
    return "forward" in vars(module) and hasattr(module, "training_step")


@contextlib.contextmanager
def _restoring_buffers_and_rng(module: Any) -> Iterator[None]:
    """For a call that only finds the shapes of an answer. Another side may not need it."""
    buffers = [(each, each.clone()) for each in module.buffers() if not torch.nn.parameter.is_lazy(each)]
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        yield
    for buffer, before in buffers:
        if buffer.shape == before.shape and not buffer.is_inference():
            buffer.data.copy_(before)
