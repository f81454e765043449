import re

import pytest
from jobs import REPOSITORY

from samestep.claims.models import Claims, Figure, Logs
from samestep.cli import main
from samestep.config.models import Config, ConvergeKeys, Options, SpeedKeys, Suite, Sweep
from samestep.logs.kinds import known

PAGES = [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").glob("*.md")]


def test_the_published_schema_is_current(capsys):
    assert main(["schema"]) == 0
    assert capsys.readouterr().out == (REPOSITORY / "docs/report.schema.json").read_text()


def test_the_config_page_lists_exactly_the_keys():
    documented = re.findall(r"(?m)^\| `(\w+)` \|", (REPOSITORY / "docs/config.md").read_text())
    keys = [
        key
        for model in (Config, Suite, Options, SpeedKeys, Sweep, ConvergeKeys)
        for key in model.model_fields
    ]
    assert sorted(documented) == sorted([*keys, "when"])


def test_the_pages_on_logs_name_every_format_and_key():
    page = "".join((REPOSITORY / "docs" / name).read_text() for name in ("logs.md", "claims.md"))
    names = [*known(), *Claims.model_fields, *Logs.model_fields, *Figure.model_fields]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_commands_page_names_every_command_and_exactly_their_flags(capsys):
    page, flag, real = (REPOSITORY / "docs/commands.md").read_text(), r"(?<![\w-])(--(?!help)\w[\w-]+)", set()
    pending = [[]]
    while pending:
        with pytest.raises(SystemExit):
            main([*(command := pending.pop()), "--help"])
        text = capsys.readouterr().out
        real |= set(re.findall(flag, text)) if command else set()
        for name in set(re.findall(r"(?m)^    ([a-z]+)\b", text)) - {"step"}:
            assert re.search(f"(## samestep.* |\\| `){name}\\b", page), name
            pending.append([*command, name])
    # Three are those of a script in an example.
    assert set(re.findall(flag, page)) - {"--fused", "--epochs", "--resume"} == real


def test_every_page_that_is_referred_to_exists():
    sources = [*(REPOSITORY / "src").rglob("*.py"), *REPOSITORY.glob("*.yaml")]
    named = [
        REPOSITORY / name for file in sources for name in re.findall(r"docs/[\w.-]+\w", file.read_text())
    ]
    linked = [page.parent / name for page in PAGES for name in re.findall(r"]\(([\w./-]+)", page.read_text())]
    assert [path for path in named + linked if not path.exists()] == []


def test_every_heading_that_is_linked_to_exists():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    links = [
        (page, *link) for page in PAGES for link in re.findall(r"]\(([\w./]*)#(.*?)\)", page.read_text())
    ]
    assert [
        (name, anchor)
        for page, name, anchor in links
        if anchor not in anchors(page.parent / (name or page.name))
    ] == []
