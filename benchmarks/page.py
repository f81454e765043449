"""How long Chromium takes to open a report's page, with its cases repeated to 10 and to 1,000.

python benchmarks/page.py [results/report.json]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from samestep.adhoc.page import page_of
from samestep.judge.report import Report

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def seconds_to_open(browser: Browser, file: Path) -> float:
    page, began = browser.new_page(viewport={"width": 1300, "height": 900}), time.monotonic()
    page.goto(file.as_uri())
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    taken = time.monotonic() - began
    page.close()
    return taken


def main(report: Report) -> None:
    taken = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for count in (10, 1000):
            own = [report.cases[i % len(report.cases)] for i in range(count)]
            cases = [case.model_copy(update={"name": f"n-{i}"}) for i, case in enumerate(own)]
            size = (file := Path(folder, "report.html")).write_bytes(
                page_of(report.model_copy(update={"cases": cases}))
            )
            taken.append(statistics.median(seconds_to_open(browser, file) for _ in range(5)))
            print(f"{count:,} cases: a page of {size / 1e6:.1f} MB opens in {taken[-1]:.2f} s")
    print(f"  {taken[1] / taken[0]:.1f} times as long")


if __name__ == "__main__":
    main(Report.read(Path(*sys.argv[1:2] or ["results/report.json"])))
