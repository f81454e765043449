"""Measures a page in Chromium."""

import os
import shutil
from pathlib import Path

CHROMIUM = os.environ.get("SAMESTEP_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

UNFOLD = """(most) => {
  const cases = all(".case").slice(0, most);
  [...cases, ...all("details")].forEach(build);
  for (const each of cases) each.classList.add("shown");
  for (const each of all("details")) each.open = true;
}"""
FAULTS = Path(__file__).with_name("faults.js").read_text()
