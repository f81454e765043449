"""Gives each generator that has no seed a known one, and notes the seeds that the script gives itself."""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..patching import Replacement, after_import, replaces
from ..touched import is_the_users
from .chance import Chance, callers

_checks: list[Callable[[], None]] = []


def install(chance: Chance) -> None:
    after_import("random", lambda module: _in_python(chance, module))
    after_import("numpy.random", lambda module: _in_numpy(chance, module))
    after_import("torch", lambda torch: _in_torch(chance, torch))
    atexit.register(note_draws)


def note_draws() -> None:
    """Notes the global generators that have been drawn from before any seed."""
    for check in _checks:
        check()


def _global(chance: Chance, name: str, module: Any, function: str, state: Callable[[], Any]) -> Replacement:
    getattr(module, function)(chance.seed_for(name))
    chance.generators[name], fresh = state, state()

    def check() -> None:
        if name in chance.generators and state() != fresh:
            chance.note(name, "unseeded", None)

    def seed(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        check()
        chance.generators.pop(name, None)
        given = next(iter((*args, *kwargs.values())), None)
        return (
            original(own) if (own := _seed(chance, name, given)) is not given else original(*args, **kwargs)
        )

    _checks.append(check)
    return Replacement(module, function, seed)


def _seed(chance: Chance, name: str, given: Any) -> Any:
    """The seed to use in place of the given one. A loader's workers get theirs from torch's generator."""
    direct, site = callers()
    if not site or "/torch/" in direct:
        return given
    source = f"{name} at {site[0]}:{site[1]}"
    if given is None:
        chance.note(source, "unseeded", site)
    elif threading.current_thread() is not threading.main_thread():  # Threads come in any order.
        return chance.shifted(given)
    elif isinstance(given, (int, float, str, bytes, list, tuple)) or hasattr(given, "item"):
        chance.note_seed(source, site, given)
    else:
        return given
    return chance.seed_for(source) if given is None or chance.replaces_seed(source) else chance.shifted(given)


def _watch_draws(chance: Chance, name: str, state: Callable[[], Any]) -> None:
    if site := callers()[1]:
        chance.generators.setdefault(f"{name} at {site[0]}:{site[1]}", state)


def _in_python(chance: Chance, module: Any) -> None:
    _global(chance, "Python", module, "seed", module.getstate)
    original = module.Random.seed

    @replaces(module.Random, "seed")
    def seed(generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> None:
        frame: Any = sys._getframe(1)
        frame = frame.f_back if frame.f_code.co_filename == module.__file__ else frame
        # Python's own modules make names for temporary files this way.
        is_the_scripts = bool(frame) and is_the_users(frame.f_code.co_filename)
        original(generator, _seed(chance, "Python", a) if is_the_scripts else a, *args, **kwargs)
        if is_the_scripts and a is None:
            _watch_draws(chance, "Python", generator.getstate)


def _in_numpy(chance: Chance, module: Any) -> None:
    def state() -> Any:
        _, keys, *rest = module.get_state()
        return keys.tobytes(), rest

    def default_rng(original: Any, /, seed: Any = None) -> Any:
        generator = original(_seed(chance, "NumPy", seed))
        if seed is None:
            _watch_draws(chance, "NumPy", lambda: repr(generator.bit_generator.state))
        return generator

    _global(chance, "NumPy", module, "seed", state)
    Replacement(module, "default_rng", default_rng)
    # Any other generator without a seed gets one from here.
    entropy = module.bit_generator.randbits
    module.bit_generator.randbits = lambda count: _seed(chance, "NumPy", None) or entropy(count)


def _in_torch(chance: Chance, torch: Any) -> None:
    def state() -> Any:
        on_gpus = torch.cuda.is_initialized() and torch.cuda.default_generators
        return torch.get_rng_state().tolist(), any(each.get_offset() for each in on_gpus or ())

    def seed(original: Any) -> Any:
        direct, site = callers()
        return torch.manual_seed(None).initial_seed() if site and "/torch/" not in direct else original()

    torch.manual_seed = _global(chance, "torch", torch.random, "manual_seed", state)
    torch.seed = Replacement(torch.random, "seed", seed)
