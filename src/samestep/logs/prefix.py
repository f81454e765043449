"""The rank and the time that a launcher or a logger put before a record."""

import re
from datetime import UTC, datetime, timedelta

from samestep.logs.parsing import Values

_RANK = re.compile(r"\[(?:rank|default) ?(\d{1,6})\]|\[\d+,(\d{1,6})\]<std|^ {0,6}(\d{1,6}): ", re.IGNORECASE)
_TIME = re.compile(
    r"(?:(?<!\d)(?P<year>\d{4})[-/]|\b[IWEF](?=\d{4} )|(?<![\d/]))(?P<month>\d\d)[-/]?(?P<day>\d\d)"
    r"(?:/(?P<late_year>\d{4}))?[ T](?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?P<part>[.,]\d{1,9})?"
)


def seconds_of(text: str) -> float:
    """An ISO date and time. Without a zone it is taken as UTC, which keeps differences right."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def rank_of(prefix: str) -> str:
    """The last that it names, since what comes before that is a progress bar of any rank."""
    return "".join(ranks[-1]) if (ranks := _RANK.findall(prefix)) else ""


class Prefixes:
    def __init__(self) -> None:
        self._new_year, self._month, self._leap = datetime(1970, 1, 1, tzinfo=UTC), 1, False

    def read(self, prefix: str) -> Values:
        found: Values = {}
        if rank := rank_of(prefix):
            found["rank"] = rank
        if (time := _TIME.search(prefix)) and (seconds := self._seconds(time)) is not None:
            found["timestamp"] = seconds + float((time["part"] or "0").replace(",", "."))
        return found

    def _seconds(self, time: re.Match[str]) -> float | None:
        month, day, *clock = map(int, time.group("month", "day", "hour", "minute", "second"))
        year = time["year"] or time["late_year"]
        try:
            moment = datetime(int(year or 2000), month, day, clock[0], clock[1], clock[2], tzinfo=UTC)
        except ValueError:
            return None
        if year:
            return moment.timestamp()
        # Without a year, time counts from 1970, and a year is a leap year once its 29 February is seen.
        if month < self._month - 6:
            self._new_year, self._leap = self._new_year + timedelta(365 + self._leap), False
        self._month, self._leap = month, self._leap or (month, day) == (2, 29)
        since = moment - datetime(2000, 1, 1, tzinfo=UTC) - timedelta(month > 2 and not self._leap)
        return (self._new_year + since).timestamp()
