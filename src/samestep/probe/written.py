"""Finds what a protected job has written. The probe's folder has a link to each of its layers."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator

MARKS = ".samestep-layer"
"""The start of the names under which a layer keeps its own notes."""
_LINKS = "written"


def register(folder: str, layers: dict[str, str]) -> None:
    """`layers` has the folder that gets the changes under each path."""
    os.makedirs(links := os.path.join(folder, _LINKS), exist_ok=True)
    for i, (path, layer) in enumerate(layers.items()):
        with contextlib.suppress(FileExistsError):  # Another node was quicker.
            os.symlink(layer, os.path.join(links, f"{i}.layer"))
            os.symlink(path, os.path.join(links, f"{i}.path"))


def _layers(folder: str) -> Iterator[tuple[str, str]]:
    """Each layer, and the path whose changes it holds."""
    links = os.path.join(folder, _LINKS)
    for name in sorted(os.listdir(links)) if os.path.isdir(links) else ():
        if name.endswith(".path"):
            yield os.path.join(links, name.replace(".path", ".layer")), os.readlink(os.path.join(links, name))


def entries(folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The path of each file, link and folder that the job has made or changed, and its copy."""
    for layer, top in _layers(folder):
        yield from _under(layer, top)


def has(folder: str, path: str) -> bool:
    """Whether the job has written the file."""
    inside = ((layer, top) for layer, top in _layers(folder) if path.startswith(os.path.join(top, "")))
    return any(os.path.isfile(f"{layer}/{path[len(top) :]}") for layer, top in inside)


def files(folder: str) -> dict[str, os.DirEntry[str]]:
    return {path: copy for path, copy in entries(folder) if not copy.is_dir(follow_symlinks=False)}


def save(folder: str, destination: str) -> None:
    """Copies what the job has written, so that the copy of /a/b is DESTINATION/a/b."""
    for path, copy in entries(folder):
        with contextlib.suppress(FileNotFoundError):  # Another process has removed it.
            _copy(copy, destination + path)


def restore(saved: str) -> None:
    """Writes what `save` has copied again, as the job that calls this."""
    for path, copy in _under(saved, "/"):
        _copy(copy, path)


def _copy(copy: os.DirEntry[str], path: str) -> None:
    is_folder = copy.is_dir(follow_symlinks=False)
    if is_folder and os.path.isdir(path):
        return
    if os.path.islink(path) or os.path.isfile(path):
        os.unlink(path)
    elif os.path.isdir(path):
        shutil.rmtree(path)
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not is_folder:
        shutil.copy2(copy.path, path, follow_symlinks=False)


def _under(layer: str, path: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    found = []
    with contextlib.suppress(OSError):
        found = list(os.scandir(layer))
    for copy in found:
        if copy.name.startswith(MARKS) or copy.name == "__pycache__":
            continue
        own = os.path.join(path, copy.name)
        if copy.is_dir(follow_symlinks=False):
            yield own, copy
            yield from _under(copy.path, own)
        elif copy.is_symlink() or copy.is_file():  # An overlay marks a removed file by a device.
            yield own, copy
