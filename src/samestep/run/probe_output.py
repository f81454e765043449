"""Reads what the probes of a job's processes have written."""

import base64
import gzip
import io
import json
import shutil
from pathlib import Path
from typing import Any

from samestep import probe
from samestep.run.result import Trainer


class ProbeOutput:
    def __init__(self, folder: Path, nodes: int) -> None:
        self._folder, self._nodes = folder, nodes

    def trainers(self) -> list[Trainer]:
        """Each process that reached an optimizer: its rank, its steps so far, and its result if any."""
        trainers = []
        for path in self._folder.glob(f"*{probe.PROGRESS}"):
            if progress := _progress_in(path):
                result = path.with_suffix(probe.RESULT)
                recorded = json.loads(result.read_bytes()) if result.exists() else None
                trainers.append(json.loads(progress[0]) | {"steps": progress[1], "result": recorded})
        return sorted(trainers, key=lambda trainer: trainer["rank"])

    def has(self, suffix: str) -> bool:
        return any(self._folder.glob(f"*{suffix}"))

    def progress(self) -> tuple[int, int]:
        """The steps so far, and a number that grows with anything that the probes note."""
        steps = [each[1] for each in map(_progress_in, self._folder.glob(f"*{probe.PROGRESS}")) if each]
        noted = sum(path.stat().st_size for path in self._folder.glob(f"*{probe.JOURNAL}"))
        return min(steps, default=0), sum(steps) + noted

    def all_stopped(self) -> bool:
        """Whether the job is only waiting to be killed."""
        if not self.has(probe.STOPPED):
            return False
        trainers = self.trainers()
        return all(trainer["result"] and trainer["result"]["has_ended"] for trainer in trainers) and len(
            trainers
        ) >= self._nodes * max(trainer["local_ranks"] for trainer in trainers)

    def software(self) -> list[dict[str, Any]]:
        """What a server's processes said of themselves, those on a GPU first."""
        said = map(json.loads, self._contents(probe.SOFTWARE))
        return sorted(said, key=lambda each: each["software"]["device"] == "cpu")

    def gave_up(self) -> str:
        """Why the probe could not go on, if it could not."""
        return next(map(json.loads, self._contents(probe.GAVE_UP)), "")

    def journals(self) -> list[str]:
        """Those of a followed run's processes, each as gzip in base64."""
        return [*map(_packed, sorted(self._folder.glob(f"*{probe.JOURNAL}")))]

    def look(self) -> list[dict[str, Any]]:
        """What the first rank has listed, and what any rank has found."""
        own = (
            {**entry, "rank": each["rank"]} for each in self._lines(probe.LOOK) for entry in each["entries"]
        )
        return [each for each in own if not (each["rank"] and "moments" in each)]

    def uses(self) -> list[dict[str, Any]]:
        return self._lines(probe.CHANCE)

    def lines(self) -> set[tuple[str, int]]:
        return {(file, number) for file, number in self._lines(probe.LINES)}

    def profile(self) -> bytes | None:
        return next(iter(self._contents(probe.PROFILE)), None)

    def touched(self) -> set[tuple[str, str]]:
        return {(kind, path) for kind, path in self._lines(probe.TOUCHED)}

    def downloads(self) -> list[dict[str, Any]]:
        return self._lines(probe.DOWNLOADS)

    def refusal(self) -> str | None:
        """Why the guard of one of a cluster job's nodes stopped it."""
        return next(map(json.loads, self._contents(probe.REFUSAL)), None)

    def _lines(self, suffix: str) -> list[Any]:
        # What follows the last newline was cut short by the kill.
        return [json.loads(line) for log in self._contents(suffix) for line in log.split(b"\n")[:-1]]

    def _contents(self, suffix: str) -> list[bytes]:
        """Each process's file of that kind. One that a kill left empty is skipped."""
        return [text for path in sorted(self._folder.glob(f"*{suffix}")) if (text := path.read_bytes())]


def _progress_in(path: Path) -> tuple[bytes, int] | None:
    """Its first line, and the count of dots after that."""
    with path.open("rb") as file:
        header = file.readline()
    return (header, path.stat().st_size - len(header)) if header.endswith(b"\n") else None


def _packed(path: Path) -> str:
    with path.open("rb") as file, gzip.GzipFile(None, "wb", 1, packed := io.BytesIO(), 0) as packing:
        shutil.copyfileobj(file, packing)
    return base64.b64encode(packed.getbuffer()).decode()
