"""The commands and their flags. docs/commands.md is generated from this.

It imports nothing slow, and a command's own module only once it runs.
"""

import argparse
import contextlib
import pkgutil
import re
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from samestep import __version__
from samestep.cli import step
from samestep.run.job import DEFAULT_STEPS, DEFAULT_THREADS, DEFAULT_TIMEOUT, StepKind
from samestep.run.seeds import DEFAULT_SEEDS, MOST_SEEDS

_EXITS = "Exits 0 on a pass, 1 if {}, 2 on bad input, and 3 when inconclusive."


def build(argv: Sequence[str]) -> ArgumentParser:
    parser = ArgumentParser(
        prog="samestep",
        description="Did my change keep the numbers, and is it faster?",
        epilog="To run the suites in config.yaml: snakemake --cores 8 report",
    )
    parser.add_argument("--version", action="version", version=f"samestep {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    step.add_parser(commands)
    if "step" in argv[:1]:  # A report starts it many times, and declaring the others takes 10 ms.
        return parser
    for add in (
        _init,
        _check,
        _compare,
        _converge,
        _resume,
        _bisect,
        _baselines,
        _published,
        _read,
        _diff,
        _compat,
    ):
        add(commands)
    _command(commands, "schema", "cli:print_schema", "print the JSON Schema of report.json")
    return parser


def _command(commands: Any, name: str, function: str, summary: str, about: str = "", epilog: str = "") -> Any:
    """`function`, named as module:function, gets the parsed flags and returns the exit code.

    The manual shows `about`, and only `--help` shows `epilog`.
    """
    about = about or f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=about, epilog=epilog or None)
    parser.set_defaults(run=lambda args: pkgutil.resolve_name(f"samestep.{function}")(args))
    return parser


def _init(commands: Any) -> None:
    about = (
        "Writes a Snakefile, a config, a Snakemake profile and the DVC set-up, and adds to `.gitignore`. It "
        "overwrites nothing: if `config.yaml` is taken, the config is `samestep.yaml`."
    )
    parser = _command(commands, "init", "cli.init:run", "make this folder a samestep project", about)
    add = parser.add_argument
    add("command", nargs="?", metavar="COMMAND", help='what trains; default: "python train.py"')
    add("--github", action="store_true", help="also write a GitHub Actions workflow for pull requests")
    add("--slurm", action="store_true", help="also write a profile for a SLURM cluster")


def _check(commands: Any) -> None:
    about = "Runs a script twice, and says why it does not repeat itself or where its NaN was born."
    epilog = "Files that it writes are thrown away. " + _EXITS.format("it has a fault")
    summary = "check that one command repeats itself and stays finite"
    parser = _command(commands, "check", "cli.compare:run_check", summary, about, epilog)
    parser.add_argument("command", metavar="COMMAND", help='in quotes: "python train.py"')
    parser.set_defaults(only=None, seed=None, deterministic=False, no_dropout=False, no_remedies=False)
    parser.set_defaults(fresh_starts=True)  # It also watches what libraries do as they are imported.
    _run_flags(parser, has_remedies=False)


def _compare(commands: Any) -> None:
    about = (
        "Says whether two commands compute the same numbers, and which is faster. Both run in the current "
        "folder, under bash if they use shell syntax. `python` is the one on your PATH, or samestep's own if "
        "that has no torch."
    )
    epilog = "Files that the scripts write are thrown away. Without --steps, commands that both end after "
    epilog += "the same 4 to 9 steps are compared on those. " + _EXITS.format("it diverges or is slower")
    summary = "compare two training commands"
    parser = _command(commands, "compare", "cli.compare:run_compare", summary, about, epilog)
    parser.add_argument("reference", metavar="REFERENCE", help='a command in quotes: "python train.py"')
    parser.add_argument("candidate", metavar="CANDIDATE", help="the changed command")
    about = "give only this verdict; a command without a PyTorch model needs speed"
    parser.add_argument("--only", choices=["numerics", "speed"], help=about)
    about = "draw the errors beside the noise, or else both schedules, as SVG or PNG"
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help=about)
    _html_flag(parser)
    _run_flags(parser)
    _speed_flags(parser, at_least="default 1, which asks for same or faster")


def _converge(commands: Any) -> None:
    about = "Trains both commands with several seeds, and says whether the candidate ends as well."
    summary = "compare the final quality of two commands, over seeds"
    parser = _command(commands, "converge", "cli.converge:run", summary, about, _EXITS.format("it is worse"))
    add = parser.add_argument
    add(
        "reference", metavar="REFERENCE", help='a command in quotes, which may have {seed}: "python train.py"'
    )
    add("candidate", metavar="CANDIDATE", help="the changed command")
    add("--logs", action="store_true", help="train nothing: each side is a file of runs, or a folder of logs")
    add("--metric", metavar="NAME", help="a logged figure; default: the validation or training loss")
    add("--better", choices=["lower", "higher"], help="default: found from the metric's name")
    about = "a difference that does not matter, in the metric's units; default: twice the reference's "
    about += "standard deviation"
    add("--margin", type=_positive(10**15), metavar="X", help=about)
    about = "compare at this step, which every run must have; default: each run's last value"
    add("--step", type=_between(0, 10**15), metavar="N", help=about)
    add(
        "--max-seeds",
        type=_between(2, MOST_SEEDS),
        metavar="N",
        help=f"the most seeds for each side, up to {MOST_SEEDS}; default {DEFAULT_SEEDS}",
    )
    add("--plot", type=Path, metavar="FILE.svg", help="draw the bands over seeds, and the final values")
    _json_flag(parser)
    _launch_flags(parser, "as without samestep")
    _format_flags(parser)


def _resume(commands: Any) -> None:
    about = (
        "Starts the second command from the first checkpoint of the first, and compares it with the run that "
        "went through."
    )
    epilog = "Your own checkpoints are not touched. " + _EXITS.format("state was lost")
    summary = "check resuming from a checkpoint"
    parser = _command(commands, "resume", "cli.compare:run_resume", summary, about, epilog)
    parser.add_argument("command", metavar="COMMAND", help='in quotes: "python train.py"')
    parser.add_argument(
        "command that resumes", metavar="RESUME", help="the command that loads the checkpoint"
    )
    parser.set_defaults(only=None)
    _html_flag(parser)
    _run_flags(parser)


def _bisect(commands: Any) -> None:
    summary = "find the commit that changed the numbers or the speed"
    about = (
        "Finds the first bad commit, by comparing commits with GOOD. It follows first parents, and at a "
        "merge says how to search the merged branch."
    )
    epilog = "A commit that does not run, or is inconclusive, is skipped. Exits 0 if it found the first bad "
    epilog += "one, 2 on bad input, and 3 if not."
    parser = _command(commands, "bisect", "cli.compare:run_bisect", summary, about, epilog)
    parser.add_argument("good", metavar="GOOD", help="a commit that is right")
    parser.add_argument("bad", metavar="BAD", help="a later one that is not, such as HEAD")
    parser.add_argument("command", metavar="COMMAND", help='in quotes: "python train.py"')
    parser.add_argument("--only", choices=["numerics", "speed"], default="numerics", help="default: numerics")
    _run_flags(parser)
    _speed_flags(parser, at_least="default: half-way from 1 to BAD's")


def _run_flags(parser: ArgumentParser, has_remedies: bool = True) -> None:
    add = parser.add_argument
    steps, following = "end the check after this many steps", "end the check after this long"
    if has_remedies:
        steps = f"the first steps to compare closely, and the fewest to time; default {DEFAULT_STEPS}"
        following = "stop this long after the first steps, and pass on what was reached; default: no limit, "
        following += "or 60 with --steps"
    add("--steps", type=_between(2, 10**6), metavar="N", help=steps)
    add("--follow-seconds", type=_between(0, 10**6), metavar="SECONDS", help=following)
    _json_flag(parser)
    if has_remedies:
        add(
            "--seed",
            type=_between(0, 2**32 - 1),
            metavar="N",
            help="seed Python, NumPy and torch on all ranks",
        )
        add("--deterministic", action="store_true", help="use torch's deterministic algorithms")
        add("--no-dropout", action="store_true", help="turn dropout off on both sides")
        add("--no-remedies", action="store_true", help="apply these three only when they are asked for")
    threads = f"OMP_NUM_THREADS or {DEFAULT_THREADS}" if has_remedies else "as without samestep"
    _launch_flags(parser, threads)


def _launch_flags(parser: ArgumentParser, threads: str) -> None:
    add = parser.add_argument
    about = "a path that the commands may really change; may be given several times"
    add("--writable", action="append", default=[], metavar="PATH", help=about)
    add(
        "--threads",
        type=_between(1, 1024),
        metavar="N",
        help=f"CPU threads for each process; default: {threads}",
    )
    about = f"the time limit of each run; default {DEFAULT_TIMEOUT}"
    add("--timeout", type=_between(1, 10**7), metavar="SECONDS", help=about)
    add(
        "--share-import",
        action="store_true",
        help="run on CPU, and share imports even if the script does not begin with them",
    )
    add("--fresh-starts", action="store_true", help="share no imports between the starts of a command")


def _speed_flags(parser: ArgumentParser, at_least: str) -> None:
    add = parser.add_argument_group("speed").add_argument
    add("--step-is", choices=get_args(StepKind), help="what counts as a step; default: detected")
    about = f"the lowest relative speed that passes; {at_least}"
    add("--at-least", type=_positive(1000), metavar="X", help=about)
    about = "a difference in speed that does not matter; default 0.02"
    add("--margin", type=_positive(1), metavar="FRACTION", help=about)
    add("--max-seconds", type=_positive(10**7), metavar="SECONDS", help="how long to time; default 120")
    add("--no-turns", action="store_true", help="alternate whole processes")
    add("--no-steady-allocator", action="store_true", help="leave malloc's settings alone")


def _baselines(commands: Any) -> None:
    parser = commands.add_parser("baselines", help="list, compare, verify and prune the stored baselines")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, summary: str) -> Any:
        own = _command(actions, name, f"cli.baselines:run_{name}", summary)
        _json_flag(own)
        return own.add_argument

    add = action("list", "list the baselines, with the machine that made each")
    add("revision", nargs="?", metavar="REV", help="default: the working tree")
    add = action("diff", "compare two commits' baselines, without running anything")
    add("old", nargs="?", default="HEAD", metavar="OLD", help="default: HEAD")
    add("new", nargs="?", metavar="NEW", help="default: the working tree")
    add = action("history", "show each version, who accepted it, and the drift")
    add("prefix", nargs="?", default="", metavar="SUITE[/CASE[/SIDE]]")
    add = action("verify", "check the stored copy of each baseline, which a new clone would get")
    add("--history", action="store_true", help="check older versions too")
    add = action("prune", "remove the baselines that no config and no commit needs")
    add("--configfile", type=Path, action="append", metavar="FILE", help="name each config in use")
    about = "also remove the baselines that have this fingerprint"
    add("--fingerprint", action="append", default=[], metavar="ID", help=about)
    add("--yes", action="store_true", help="remove them; without this, they are only listed")


def _published(commands: Any) -> None:
    summary = "rebuild a published report, byte for byte"
    about = "Renders a published report from its records, and writes it with its logs and config."
    parser = _command(commands, "rebuild", "cli.published:run_rebuild", summary, about)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--into", type=Path, metavar="DIR", help="default: results/published/NAME")

    summary = "measure a published report again"
    about = "Runs a published report's config at its commit, and says which figures hold."
    epilog = _EXITS.format("a figure differs")
    parser = _command(commands, "remeasure", "cli.published:run_remeasure", summary, about, epilog)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--rev", metavar="REV", help="run this commit in place of the published one")
    _json_flag(parser)


def _read(commands: Any) -> None:
    about = "Prints a log's first and last records, its summary, its throughput and any warnings."
    parser = _command(commands, "read", "cli.read:run", "read a training log", about)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    _log_flags(parser)
    add("--loss", metavar="NAME", help="the column that is the loss")
    add("--run", dest="chosen_run", metavar="NAME", help="one run of a Weights & Biases export")
    add("--all", action="store_true", help="print every record and column")
    about = "the samples in a step over all ranks, to give samples a second"
    add("--samples-per-step", type=_positive(10**15), metavar="N", help=about)


def _diff(commands: Any) -> None:
    about = (
        "Compares each candidate log's losses with the reference's, step by step. Given one export of "
        "Weights & Biases, it compares the runs in it."
    )
    epilog = "The logs may be of different formats. " + _EXITS.format("one diverges")
    parser = _command(commands, "diff", "cli.diff:run", "compare the losses in logs", about, epilog)
    add = parser.add_argument
    add("reference", type=Path, metavar="REFERENCE")
    # Unlike nargs="*", this lets flags stand between the logs.
    add("candidates", type=Path, nargs="+", default=[], metavar="CANDIDATE").required = False
    _log_flags(parser)
    about = "compare only this column; give it once, or once for each log"
    add("--loss", action="append", default=[], metavar="NAME", help=about)
    about = "a run of such an export; give it once, or once for each log"
    add("--run", dest="runs", action="append", default=[], metavar="NAME", help=about)
    rule = parser.add_mutually_exclusive_group().add_argument
    rule("--tolerance", type=_positive(1), metavar="FRACTION", help="how far each step's loss may be off")
    about = "another run of the reference, for the band; may be given several times"
    rule("--repeat", type=Path, action="append", default=[], metavar="FILE", help=about)
    add("--shift", type=int, metavar="N", help="added to the candidates' steps; default: 0 or ±1")
    add("--plot", type=Path, metavar="FILE.svg", help="draw the losses and their differences")


def _log_flags(parser: ArgumentParser) -> None:
    _json_flag(parser)
    about = "read only these steps, or epochs if the log has no steps; either end may be left out"
    parser.add_argument("--steps", type=_window, default=":", metavar="FIRST:LAST", help=about)
    _format_flags(parser)


def _format_flags(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--format", metavar="NAME", help="the log's format; default: detected")
    add("--pattern", metavar="REGEX", help=r"a format of your own: `it (?P<step>\d+) loss (?P<loss>\S+)`")


def _compat(commands: Any) -> None:
    parser = commands.add_parser("compat", help="take the flags of another tool, and give its output")
    tools = parser.add_subparsers(required=True, metavar="TOOL")

    def tool(name: str, summary: str, about: str, epilog: str) -> Any:
        return _command(tools, name, f"compat.{name}:main", summary, about, epilog).add_argument

    about = (
        "Replaces apex's mixed-precision comparison. The flags choose two files in the current folder, with "
        "and without the extension: `True_O2_128.0_True_False` and `False_O2_128.0_True_False`. Each is a "
        "`torch.save` of the lists `Iteration`, `Loss` and `Speed`. The losses must be equal."
    )
    epilog = (
        "The last part of a name is True with --fused-adam. Standard output is the original's, and the "
        "verdict goes to standard error. Unlike the original, it goes on printing after a difference, calls "
        "an empty or shorter run inconclusive, and loads only lists, numbers and tensors, so a file cannot "
        "run code."
    )
    add = tool("apex", "apex's mixed-precision check", about, epilog)
    add("--opt-level", required=True, metavar="LEVEL")
    add("--loss-scale", default="None", metavar="SCALE")
    add("--keep-batchnorm-fp32", default="None", metavar="KEEP")
    add("--fused-adam", action="store_true")
    add("--use_baseline", "--use-baseline", action="store_true", help="also compare with `baselines/`")

    about = (
        "Replaces DLPerf's scaling script. It reads `DIR/{N}n{G}g/{model}_b{batch}_{precision}_{run}.log`, "
        "and writes each topology's average speed, median speed and speedup to `{DIR's name}_result.json`."
    )
    epilog = (
        "It counts the training lines after iteration 5, and measures between the Wth and the Tth. Unlike "
        "the original, it leaves out a log that is too short, and without a 1n1g run the speedup is null; "
        "both exit 3. A model with several batch sizes or precisions gets an entry for each, such as "
        "bert_b96_fp16. A line that stands for 100 steps counts as 100."
    )
    add = tool("dlperf", "DLPerf's scaling table", about, epilog)
    add("-ld", "--log_dir", type=Path, required=True, metavar="DIR")
    add("-od", "--output_dir", type=Path, default=Path("result"), metavar="DIR", help="default: result")
    add("-wb", "--warmup_batches", type=_between(1, 10**9), default=20, metavar="W", help="default 20")
    add("-tb", "--train_batches", type=_between(1, 10**9), default=110, metavar="T", help="default 110")
    add("-bz", "--batch_size_per_device", type=int, metavar="N", help="ignored: the file name decides")

    about = (
        "Replaces the summary script of PyTorch's inference benchmark. It reads `results/FILE_NAME`, and "
        "gives the experiment a row in `results/output_{batch}_{compile}.md`."
    )
    epilog = (
        "The row holds each figure's mean and sample standard deviation. results/serving/ takes the place of "
        "results/ if it has the only or the newer CSV. Unlike the original, it replaces a row of the same "
        "name, prints n/a for nan, escapes a | in the name, and writes percentiles to a second table."
    )
    add = tool("inference", "the tables of PyTorch's inference benchmark", about, epilog)
    add("--csv", required=True, metavar="FILE_NAME")
    add("--name", required=True, metavar="EXPERIMENT")


def _json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def _html_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the verdict as a web page")


def _positive(below: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < float(text) < below:
                return float(text)
        raise argparse.ArgumentTypeError(f"must be a number between 0 and {below:,}, not {text!r}")

    return convert


def _between(low: int, high: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high:,}, not {text!r}")
        return int(text)

    return convert


def _window(text: str) -> tuple[int | None, ...]:
    if not (found := re.fullmatch(r"(\d{0,15}):(\d{0,15})", text)):
        raise argparse.ArgumentTypeError(f"must be FIRST:LAST, such as 20:120 or 20:, not {text!r}")
    return tuple(int(end) if end else None for end in found.groups())
