"""Reads a CSV of PyTorch's inference benchmark: a row for each repeat."""

import argparse
import contextlib
import csv
import io
import json
import math
import re
from pathlib import Path

from samestep.common import paths
from samestep.common.errors import UserError
from samestep.report import inference_tables
from samestep.report.inference_tables import MAIN, PERCENTILES, Repeats, Setting

_NAME = re.compile(r"output_([1-9][0-9]*)_(true|false)(\..*)?", re.IGNORECASE)


def main(args: argparse.Namespace) -> int:
    if not args.name.strip():
        raise UserError("--name: is empty. Give the row a name.")
    folders = [Path(paths.RESULTS), Path(paths.SERVING)]
    # After `serving_folder` was turned on, an older file of that name may still lie in results/.
    found = [each for each in folders if (each / args.csv).exists()]
    folder = max(found, key=lambda each: (each / args.csv).stat().st_mtime_ns, default=folders[0])
    setting, repeats = _read(folder / args.csv)
    for table in inference_tables.add(folder, setting, args.name, repeats):
        print(f"Written to {folder / table}")
    return 0


def _read(file: Path) -> tuple[Setting, Repeats]:
    rows = _rows(file)
    if not rows:
        raise UserError(f"{file}: has no row below its header.")
    columns = [*MAIN, *(PERCENTILES if PERCENTILES.keys() <= rows[0][1].keys() else ())]
    repeats = [{name: _number(row[name], name, f"{file}:{line}") for name in columns} for line, row in rows]
    with_setting = [row for _, row in rows if {"batch_size", "compile"} <= row.keys()]
    settings = {(row["batch_size"], row["compile"].lower()) for row in with_setting}
    if named := _NAME.fullmatch(file.name):
        settings.add((named[1], named[2].lower()))
    if len(settings) != 1 or not (found := _NAME.fullmatch("output_{}_{}".format(*min(settings)))):
        seen = "; ".join(f"batch {batch}, compile {on}" for batch, on in sorted(settings)) or "none"
        needed = "one batch size and compile setting"
        raise UserError(f"{file}: its name and rows must give {needed}, and give: {seen}.")
    return Setting(int(found[1]), found[2] == "true"), repeats


def _rows(file: Path) -> list[tuple[int, dict[str, str]]]:
    content = file.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
        filled = (cells for cells in reader if "".join(cells).strip())
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in filled]
    except (UnicodeError, csv.Error) as error:
        raise UserError(f"{file}: is not CSV in UTF-8: {error}.") from None
    header = lines[0][1] if lines else []
    if missing := [name for name in MAIN if header.count(name) != 1]:
        raise UserError(f"{file}:1: needs one column {missing[0]}, in a header separated by commas.")
    for line, cells in lines:
        if len(cells) != len(header):
            raise UserError(f"{file}:{line}: has {len(cells)} cells, and the header {len(header)}.")
    return [(line, dict(zip(header, cells, strict=True))) for line, cells in lines if cells != header]


def _number(text: str, column: str, place: str) -> float | None:
    if column == "gpu_util" and text.lower() in ("", "n/a", "nan"):
        return None
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise UserError(f"{place}: {column} must be a number that is not negative, and is {text[:40]!r}.")
