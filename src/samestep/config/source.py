"""A YAML file as plain data that remembers its lines.

Scalars stay the text that was typed, so `1e-3`, `0.10` and `off` reach a command unchanged.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from samestep.common.errors import UserError

Keys = tuple[str | int, ...]
"""The keys and list indexes that lead to a value."""

# Aliases can make a small file expand without bound.
MAX_VALUES = 200_000
MAX_DEPTH = 20


def _advice(lines: list[str]) -> str:
    """For the lines up to a syntax error. Copying from a web page causes errors that are hard to see."""
    for number, line in enumerate(lines, 1):
        if line.lstrip("\ufeff").startswith("```"):
            return f"Line {number} is a code fence. Remove it, and the one at the end."
        if ":\xa0" in line or line.lstrip(" ").startswith("\xa0"):
            return f"Line {number} has a no-break space. Type an ordinary space in its place."
    return (
        "Indent with spaces, and quote a value that holds ': ', or holds a {placeholder} at its start or "
        "inside [ ] or { }."
    )


class Source:
    def __init__(self, path: Path, name: str, kind: str = "the config") -> None:
        self.name, self._kind = name, kind
        self._lines: dict[Keys, int] = {}
        self._values = 0
        node = self._parse(path)
        self.data = None if node is None else self._convert(node, ())

    def error(self, place: Keys, complaint: str) -> UserError:
        """The complaint continues a sentence whose subject is the place."""
        known = next((place[:end] for end in range(len(place), 0, -1) if place[:end] in self._lines), ())
        subject = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
        return UserError(f"{self.name}:{self._lines.get(known, 1)}: {subject or self._kind} {complaint}")

    def _parse(self, path: Path) -> yaml.Node | None:
        try:
            node: yaml.Node | None = yaml.compose(path.read_bytes(), Loader=yaml.SafeLoader)
        except OSError as error:
            raise UserError(f"{self.name}: cannot be read: {error.strerror}.") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            began = error.context_mark
            context = f" ({error.context}, from line {began.line + 1})" if began and error.context else ""
            advice = _advice(path.read_text("utf-8", "replace").split("\n")[:line])
            raise UserError(
                f"{self.name}:{line}: not valid YAML: {error.problem}{context}. {advice}"
            ) from None
        except yaml.reader.ReaderError as error:
            where = f"position {error.position} ({error.reason})"
            raise UserError(f"{self.name}: not text at {where}. Save it as UTF-8.") from None
        except RecursionError:
            raise UserError(f"{self.name}: nested more than {MAX_DEPTH} deep.") from None
        return node

    def _convert(self, node: yaml.Node, place: Keys, depth: int = 0) -> Any:
        self._values += 1
        self._lines.setdefault(place, node.start_mark.line + 1)
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            complaint = f"is nested more than {MAX_DEPTH} deep, or exceeds {MAX_VALUES:,} values."
            raise self.error(place[:3], complaint)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, place, depth + 1)
        if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in node.value):
            raise self.error(place, "holds a character that no command can be given.")
        return None if node.tag.endswith(":null") else node.value

    def _convert_mapping(self, node: yaml.MappingNode, place: Keys, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(place, "has a key that is not text. Quote a value that starts with {.")
            here = (*place, key.value)
            self._lines[here] = key.start_mark.line + 1
            if key.value in seen:
                raise self.error(here, f"is given twice (first on line {seen[key.value]}). Remove one.")
            seen[key.value] = self._lines[here]
            converted = self._convert(value, here, depth)
            if not key.tag.endswith(":merge"):
                own[key.value] = converted
                continue
            for base in converted if isinstance(converted, list) else [converted]:
                if not isinstance(base, dict):
                    raise self.error(here, "can only merge mappings.")
                merged = base | merged
        return merged | own


@dataclass(frozen=True)
class Place:
    """A value in a file, for an error to point to."""

    source: Source
    keys: Keys = ()

    def at(self, *keys: str | int) -> "Place":
        return Place(self.source, (*self.keys, *keys))

    def error(self, complaint: str) -> UserError:
        return self.source.error(self.keys, complaint)

    def as_written(self) -> "Place":
        """Drops the keys that the file does not have, such as the index of a lone value."""
        kept: list[str | int] = []
        data = self.source.data
        for key in self.keys:
            if isinstance(key, int) and isinstance(data, list):
                data = data[key]
            elif isinstance(key, str) and isinstance(data, dict) and key != "[key]":
                data = data.get(key)
            else:
                continue
            kept.append(key)
        return Place(self.source, tuple(kept))
