"""Measures a page in Chromium."""

import os
import shutil
from pathlib import Path

CHROMIUM = os.environ.get("SAMESTEP_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

UNFOLD = """(most) => {
  for (const each of document.querySelectorAll("details")) each.open = true;
  for (const each of [...document.querySelectorAll(".case")].slice(0, most)) each.classList.add("shown");
}"""
FAULTS = Path(__file__).with_name("faults.js").read_text()
