"""The Hugging Face Trainer: its trainer_state.json, and the dicts that it prints."""

import re

from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, Lines, head_matches
from samestep.logs.parsing import Values, from_json, matched
from samestep.logs.source import Source


def _add(entry: Values, out: Collector) -> None:
    if "train_runtime" in entry:
        out.summarise(entry)
    else:
        out.by_names(entry)


def _printed(line: str, out: Collector) -> None:
    entry = matched(r"\{([^{}]*)\}", line)[1]
    _add(dict(re.findall(r"'([^']{1,200})': '?([^,']+)", entry)), out)


def _state(source: Source, out: Collector) -> None:
    state = from_json(source.text(), whole=True)
    out.summarise({name: state.get(name) for name in ("global_step", "max_steps", "train_batch_size")})
    for entry in out.numbered(state["log_history"]):
        with out.attempt(str(entry)):
            _add(entry, out)


_PRINTED_START = r"\{'(?:loss|step|epoch|train_loss|eval_[^']{1,80}|train_runtime)': (?=['\d\-ni])"
_STATE_START = r'(?s)\s*\{(\s*\n\s*"best_|[^\[]{0,9999}"log_history")'
FORMATS = [
    Lines("hf-output", _PRINTED_START, _printed),
    Document("hf-trainer-state", head_matches(_STATE_START), _state),
]
