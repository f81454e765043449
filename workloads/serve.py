"""Serves an image classifier. A front end sends requests through a queue to a back end with worker threads.

It ends with one line of JSON: the latencies, and how far the responses are from the eager model's.
"""

import argparse
import contextlib
import copy
import json
import math
import multiprocessing.connection
import os
import queue
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing
from classifier import build_model

# Requests differ, so that a response to the wrong one shows.
DISTINCT_INPUTS = 7


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--model", default="resnet18", help="convnet, or a torchvision model")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--checkpoint", type=Path, help="a state dict; default: seeded weights, saved first")
    parser.add_argument("--image-size", type=int, default=250)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--requests", type=int, default=100, help="after the first, which is the warm-up")
    parser.add_argument("--rate", type=float, default=0, help="requests a second; default: all at once")
    parser.add_argument("--workers", type=int, default=1, help="threads, each with a CUDA stream")
    parser.add_argument("--compile", type=str.lower, choices=["true", "false"], default="false")
    parser.add_argument("--backend", default="inductor", help="torch.compile's")
    args = parser.parse_args()
    if min(args.batch_size, args.requests, args.workers) < 1 or not 0 <= args.rate < math.inf:
        parser.error("--batch-size, --requests and --workers must be at least 1, and --rate not negative")
    return args


def load_model(args: argparse.Namespace) -> tuple[torch.nn.Module, float]:
    """Also the seconds that reading the checkpoint onto the device took."""
    with torch.device("meta"):
        model = build_model(args.model, args.classes)
    began = time.monotonic()
    weights = torch.load(args.checkpoint, map_location=args.device, weights_only=True)
    if args.device == "cuda":
        torch.cuda.synchronize()
    seconds = time.monotonic() - began
    model.load_state_dict(weights, assign=True)
    return model.eval(), seconds


def predictor(model: torch.nn.Module, device: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """For one thread. On a GPU it has its own stream, and its own pinned buffers for both copies."""
    if device == "cpu":
        return lambda images: model(images)
    stream, pinned = torch.cuda.Stream(), dict[str, torch.Tensor]()

    def buffer(name: str, like: torch.Tensor) -> torch.Tensor:
        if name not in pinned:
            pinned[name] = torch.empty(like.shape, dtype=like.dtype, pin_memory=True)
        return pinned[name]

    def predict(images: torch.Tensor) -> torch.Tensor:
        with torch.cuda.stream(stream):
            outputs = model(buffer("in", images).copy_(images).to(device, non_blocking=True))
            buffer("out", outputs).copy_(outputs, non_blocking=True)
        stream.synchronize()  # Only now may the buffers be read, or filled again.
        return pinned["out"].clone()

    return predict


def back_end(args: argparse.Namespace, requests: Any, responses: Any) -> None:
    model, load_seconds = load_model(args)
    times = {"torch_load_time": load_seconds}
    if args.compile == "true":
        began = time.monotonic()
        model.compile(backend=args.backend)
        times["m_compile_time"] = time.monotonic() - began
    responses.put(times)
    # Each worker's first call sets its thread and stream up, and belongs to the warm-up.
    first, one_at_a_time = requests.get(), threading.Lock()
    warm = threading.Barrier(args.workers)

    def work() -> None:
        try:
            predict = torch.inference_mode()(predictor(model, args.device))
            with one_at_a_time:
                outputs = predict(first[1])
            if warm.wait() == 0:
                responses.put((first[0], outputs.numpy()))
            while True:
                number, images = requests.get()
                responses.put((number, predict(images).numpy()))
        except BaseException:
            traceback.print_exc()
            os._exit(1)  # The other workers would go on, and the front end would wait for this response.

    for _ in range(args.workers):
        threading.Thread(target=work, daemon=True).start()
    front = multiprocessing.parent_process()
    assert front
    multiprocessing.connection.wait([front.sentinel])
    os._exit(1)


def front_end(
    args: argparse.Namespace, inputs: list[torch.Tensor], requests: Any, receive: Callable[[], Any]
) -> tuple[dict[str, Any], dict[int, Any]]:
    """The times, and the responses by request."""
    times, sent = receive(), time.monotonic()
    requests.put((0, inputs[0]))
    outputs = dict([receive()])
    began = time.monotonic()
    planned = {i + 1: began + (i / args.rate if args.rate else 0) for i in range(args.requests)}

    def send() -> None:
        for number, moment in planned.items():
            time.sleep(max(0, moment - time.monotonic()))
            requests.put((number, inputs[number % len(inputs)]))

    threading.Thread(target=send, daemon=True).start()
    latencies = {}
    for _ in planned:
        number, outputs[number] = receive()
        # From the plan, not the sending: a sender that falls behind must not hide the wait.
        latencies[number] = time.monotonic() - planned[number]
    times |= {"warmup_latency": began - sent, "began": began, "ended": time.monotonic()}
    return times | {"latencies": [latencies[number] for number in planned]}, outputs


def serve(args: argparse.Namespace, inputs: list[torch.Tensor]) -> tuple[dict[str, Any], dict[int, Any]]:
    # A fork spares the back end its own import of torch. It is safe as long as CUDA has not been used.
    context = torch.multiprocessing.get_context("fork")
    requests, responses = context.Queue(), context.Queue()
    requests.cancel_join_thread()
    server = context.Process(target=back_end, args=(args, requests, responses))
    server.start()
    arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()

    # In threads, because a back end that dies in mid-message leaves a reader waiting for the rest.
    def read() -> None:
        with contextlib.suppress(OSError, EOFError):  # The watcher says why.
            while True:
                arrived.put(responses.get())

    def watch() -> None:
        multiprocessing.connection.wait([server.sentinel])
        arrived.put(None)

    def receive() -> Any:
        if (message := arrived.get()) is None:
            server.join()
            raise SystemExit(f"The back end died, with exit code {server.exitcode}.")
        return message

    for target in (read, watch):
        threading.Thread(target=target, daemon=True).start()
    try:
        return front_end(args, inputs, requests, receive)
    finally:
        server.kill()
        server.join()


def check(args: argparse.Namespace, inputs: list[torch.Tensor], outputs: dict[int, Any]) -> dict[str, Any]:
    """Every response against the eager model, and that against float64 to see what rounding explains."""

    def error(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        return ((actual - expected).double().norm(dim=1) / expected.double().norm(dim=1)).max()

    model = load_model(args)[0].requires_grad_(False)
    eager = [model(images.to(args.device)).cpu() for images in inputs]
    exact = copy.deepcopy(model).double()(inputs[0].to(args.device).double()).cpu()
    errors = [
        error(torch.from_numpy(output), eager[number % len(eager)]) for number, output in outputs.items()
    ]
    return {
        "output_error": torch.stack(errors).max().item(),
        "output_rounding": error(eager[0], exact).item(),
        "output_sample": outputs[0][0, :64].tolist(),
    }


def main() -> None:
    args, threads = parse_arguments(), torch.get_num_threads()
    torch.set_num_threads(1)  # A fork of a process whose thread pool has run would hang in it.
    torch.manual_seed(0)
    shape = (args.batch_size, 3, args.image_size, args.image_size)
    # Each with a tint of its own: pooling makes all plain noise look alike.
    inputs = [
        (torch.randn(shape) + torch.randn(*shape[:2], 1, 1)).share_memory_() for _ in range(DISTINCT_INPUTS)
    ]
    with tempfile.TemporaryDirectory() as folder:
        if not args.checkpoint:
            args.checkpoint = Path(folder, "weights.pt")
            torch.save(build_model(args.model, args.classes).state_dict(), args.checkpoint)
        torch.set_num_threads(threads)
        times, outputs = serve(args, inputs)
        settings = {
            "device": args.device,
            "batch_size": args.batch_size,
            "compile": args.compile == "true",
            "rate": args.rate or None,
        }
        print(json.dumps({"serving": settings | times | check(args, inputs, outputs)}))


if __name__ == "__main__":
    main()
