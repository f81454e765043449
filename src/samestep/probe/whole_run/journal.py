"""Writes each event at once as a line of JSON, so that a run can be killed at any moment."""

from __future__ import annotations

import json
import os
from typing import Any

import torch

from .. import JOURNAL, output_path


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder, self._pid, self._file = folder, 0, -1

    def write(self, event: str, **fields: Any) -> None:
        if torch.utils.data.get_worker_info():
            return
        if self._pid != os.getpid():
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._pid, self._file = os.getpid(), os.open(output_path(self._folder, JOURNAL), flags, 0o600)
        os.write(self._file, json.dumps([event, fields], separators=(",", ":")).encode() + b"\n")
