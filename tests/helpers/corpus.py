"""Real logs from public repositories, with a MANIFEST.json of what a reader should find in each."""

import json
import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ.get("SAMESTEP_CORPUS") or "/nonexistent").absolute()
MANIFEST = json.loads(file.read_text()) if (file := CORPUS / "MANIFEST.json").exists() else []
needs_corpus = pytest.mark.skipif(not MANIFEST, reason="SAMESTEP_CORPUS names no corpus of logs")
