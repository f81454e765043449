"""Commands and their {placeholders}. A command is split first and filled second, so a value stays text."""

import re
import shlex
from collections.abc import Mapping
from pathlib import PurePath

Value = str | list[str]

# Other braces, as in JSON or ${NAME}, are ordinary text.
_PLACEHOLDER = re.compile(r"\{\{(?P<escaped>[A-Za-z_][\w.-]*)\}\}|(?<!\$)\{(?P<name>[A-Za-z_][\w.-]*)\}")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|;<>`]|&&|&(?!\S)|\$[({A-Za-z_]")
_FLAG_WITH_MORE = re.compile(r"--?[A-Za-z][\w-]*(\s+\S|=\S*\s+--?[A-Za-z])")
SHELLS = ("sh", "bash", "dash", "zsh")


class TemplateError(Exception):
    """The message continues a sentence whose subject is the offending key."""


class UndefinedError(TemplateError):
    """The message is the placeholder's name."""


def names(template: Value) -> list[str]:
    """The names of the placeholders that it uses."""
    texts = [template] if isinstance(template, str) else template
    return [found["name"] for text in texts for found in _PLACEHOLDER.finditer(text) if found["name"]]


def split_command(command: Value) -> list[str]:
    words = command if isinstance(command, list) else _split(command)
    if not words:
        raise TemplateError("is empty.")
    if re.match(r"[A-Za-z_]\w*=", words[0]):
        raise TemplateError(f"starts by setting {words[0].partition('=')[0]}. Put variables under `env:`.")
    if (script := inline_script(words)) and (used := names(script)):
        raise TemplateError(
            f"puts {{{used[0]}}} inside a shell's -c, where its value would be run as code. "
            'Pass it under `env:`, or as an argument to read with "$1".'
        )
    return words


def _split(command: str) -> list[str]:
    command = command.replace("\\\n", " ")
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise TemplateError(f"cannot be split into words: {str(error).lower()}.") from None
    if syntax := shell_syntax(command):
        raise TemplateError(
            f"holds the shell syntax {syntax!r}, but is run without a shell. "
            "Quote it if it is text, or move the command into a shell script."
        )
    return words


def shell_syntax(command: str) -> str | None:
    found = _SHELL_SYNTAX.search(_QUOTED.sub("_", command))
    return found[0] if found else None


def inline_script(words: list[str]) -> str | None:
    """The code that `bash -c` and its kin would run."""
    shell = next((i for i, word in enumerate(words) if PurePath(word).name in SHELLS), len(words))
    for i in range(shell + 1, len(words) - 1):
        if re.fullmatch(r"-[a-z]*c[a-z]*", words[i]):
            return words[i + 1]
        if not words[i].startswith("-") and not words[i - 1].endswith("o"):
            break
    return None


def fill_text(template: str, values: Mapping[str, Value]) -> str:
    def replace(found: re.Match[str]) -> str:
        if found["escaped"]:
            return f"{{{found['escaped']}}}"
        value = _look_up(found["name"], values)
        if isinstance(value, list):
            raise TemplateError(f"uses the list {found[0]} inside other text. A list must be a whole word.")
        return value

    return _PLACEHOLDER.sub(replace, template)


def fill_words(words: list[str], values: Mapping[str, Value]) -> list[str]:
    """A placeholder that is a whole word gives one argument for text, none if empty, and many for a list."""
    filled: list[str] = []
    for word in words:
        found = _PLACEHOLDER.fullmatch(word)
        if not found or found["escaped"]:
            filled.append(fill_text(word, values))
        elif isinstance(value := _look_up(found["name"], values), list):
            filled += value
        elif _FLAG_WITH_MORE.match(value):
            # A script that ignores unknown arguments would train unchanged, and the candidate would pass.
            raise TemplateError(
                f"gives {word} the value {value!r}, which would be passed as one argument. Write a list: "
                f"[{', '.join(value.split())}] for several, or [{value!r}] for one."
            )
        elif value:
            filled.append(value)
    return filled


def _look_up(name: str, values: Mapping[str, Value]) -> Value:
    if name not in values:
        raise UndefinedError(name)
    return values[name]
