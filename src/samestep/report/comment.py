"""comment.md: the report's story in a few lines, for a pull request."""

from samestep.common import paths
from samestep.common.text import spelt
from samestep.judge.report import Report
from samestep.report import overview, speed_stats, story, wording
from samestep.report.markdown import escape, fenced
from samestep.report.speed_stats import MARKS

# GitHub takes 65,536 characters. Bytes are counted, which are never fewer.
LIMIT = 65_536
# For the headings, and the lines that count what was left out.
_FRAME = 2000
_LONGEST_LINE = 400
_LONGEST_COMMAND = 2000
_MOST_NOTICES = 10
_MOST_DETAILS = 6
_MOST_LINES = 30


class _Room:
    """Hands out the comment's room, to whatever asks first."""

    def __init__(self) -> None:
        self._left = LIMIT - _FRAME

    def fit(self, blocks: list[str], most: int | None = None) -> tuple[list[str], list[str]]:
        """The first blocks that there is room for, and a line on the others if there are any."""
        kept = []
        for block in blocks[:most]:
            # A fence around the block may have to be longer than its backticks, twice.
            if (size := len(block.encode()) + 2 + 2 * ("````" in block) * block.count("`")) > self._left:
                break
            self._left -= size
            kept.append(block)
        more = len(blocks) - len(kept)
        return kept, [f"There are {more:,} more in `{paths.REPORT_HTML}`."] if more else []


def to_comment(report: Report) -> str:
    room = _Room()
    parts = [f"### {MARKS[report.outcome]} {report.outcome.upper()}: {wording.headline(report)}"]
    for chapter in story.chapters(report):
        kept, more = room.fit([_notice(chapter.standing, each) for each in chapter.notices], _MOST_NOTICES)
        parts += [f"#### {chapter.title}", *kept, *more]
        kept, more = room.fit([_text([line]) for line in chapter.preface], 1 + _MOST_LINES)
        parts += [fenced(kept), *more] if kept else more
    kept, more = room.fit([*map(_suite, overview.suites(report))], _MOST_LINES)
    parts += ["#### Suites", "\n".join(kept), *more]
    if timed := speed_stats.blocks(report):
        kept, more = room.fit([*map(_text, [speed_stats.heading(report), *timed])])
        parts += ["<details><summary>The timings</summary>", fenced("\n\n".join(kept)), *more, "</details>"]
    return "\n\n".join(parts) + "\n"


def _notice(standing: str, found: story.Notice) -> str:
    parts = [f"{MARKS[standing]} **{_prose(found.subject)}** {_prose(found.summary)}"]
    details = found.details[:_MOST_DETAILS] + ([found.advice] if found.advice else [])
    parts += ["\n".join(f"- {_prose(line)}" for line in details)] if details else []
    parts += [fenced(_text(found.log_tail[-3:]))] if found.log_tail else []
    lines = [line for lead, command in found.commands for line in (f"# {lead}", spelt(command))]
    parts += [fenced(lines)] if lines and max(map(len, lines)) <= _LONGEST_COMMAND else []
    return "\n\n".join(parts)


def _suite(suite: overview.Suite) -> str:
    words = f"{_prose(suite.gist)} {_prose(suite.coverage)}".rstrip()
    return f"- {MARKS[suite.outcome]} **{_prose(suite.name)}** {words}"


def _prose(text: str) -> str:
    return escape(_cut(text.strip()))


def _text(lines: list[str]) -> str:
    return "\n".join(_cut(spelt(line)) for line in lines)


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"
