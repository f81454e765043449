"""Trains with its whole step in a CUDA graph, or with `eager` in the ordinary way. Both compute the same.

Without `cuda`, a stand-in keeps CUDA's rules on the CPU: a capture changes nothing and must not be read or
waited for, and a replay runs no Python of the script's. `half` leaves the update out of the graph.
`late` captures only after 11 steps, as DDP requires.
"""

import contextlib
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

device = "cuda" if "cuda" in sys.argv else "cpu"


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.written = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if op._schema.is_mutable:
            self.written.append((args[0], args[0].detach().clone()))
        result = op(*args, **(kwargs or {}))
        if op.namespace == "aten" and not op.is_view:
            self.calls.append((op, args, kwargs or {}, result))
        return result


class StandIn:
    def __init__(self):
        self.recording = Recording()

    capture_begin = capture_end = lambda _: None

    def replay(self):
        with torch.no_grad():
            for op, args, kwargs, result in self.recording.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                    old.copy_(new)


if hasattr(torch.cuda.CUDAGraph.replay, "__wrapped__"):  # The probe watches torch's own.
    sys.modules["_samestep_probe.graphs"].watch_class(StandIn)


@contextlib.contextmanager
def stand_in_capture(graph):
    recording, clone = graph.recording, torch.Tensor.clone

    def recorded_clone(tensor, **options):  # A stream also takes what no dispatch mode sees.
        recording.calls.append((clone, (tensor,), options, copy := clone(tensor, **options)))
        return copy

    def refused(tensor):
        raise RuntimeError("operation not permitted when stream is capturing")

    graph.capture_begin()
    torch.Tensor.clone, torch.Tensor.tolist, torch.Tensor.__float__ = recorded_clone, refused, refused
    with recording:
        yield
    del torch.Tensor.clone, torch.Tensor.tolist, torch.Tensor.__float__
    graph.capture_end()
    for tensor, before in reversed(recording.written):
        tensor.data.copy_(before)


torch.manual_seed(0)
model = torch.nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.zeros(8, 4, device=device)


def forward_and_backward():
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    loss.detach().mul_(2)  # As a reduction for the log would.


def capture():
    graph = torch.cuda.CUDAGraph() if device == "cuda" else StandIn()
    with torch.cuda.graph(graph) if device == "cuda" else stand_in_capture(graph):
        forward_and_backward()
        if "half" not in sys.argv:
            optimizer.step()
    return graph


warm_up = 11 if "late" in sys.argv else 2
if device == "cuda":  # A capture must be warmed up away from the default stream.
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
for step in range(30):
    x.copy_(torch.randn(8, 4))
    if step < warm_up or "eager" in sys.argv:
        forward_and_backward()
        optimizer.step()
        continue
    if step == warm_up:
        graph = capture()
    graph.replay()
    if "half" in sys.argv:
        optimizer.step()
