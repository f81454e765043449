"""The manual is current, its links lead somewhere, and its examples are valid. test_tasks.py runs them."""

import contextlib
import importlib.util
import re
import shlex

import pytest
from jobs import REPOSITORY
from manual import DOCS, blocks

from samestep.claims import models as claims
from samestep.cli import parser
from samestep.config import models as config
from samestep.config.load import load
from samestep.logs.kinds import known

PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.glob("*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def generated():
    spec = importlib.util.spec_from_file_location("generate", DOCS / "generate.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.files()


def test_the_generated_files_are_current(generated):
    stale = [name for name, text in generated.items() if (DOCS / name).read_text() != text]
    assert not stale, "Run `make docs`."


def test_the_reference_has_every_key_of_every_model(generated):
    models = [each for module in (config, claims) for each in vars(module).values()]
    keys = {key for model in models for key in getattr(model, "model_fields", ())}
    assert set(re.findall(r"(?m)^- `(\w+)`", generated["config.md"])) == keys


def test_the_page_on_logs_names_every_format():
    page = (DOCS / "logs.md").read_text()
    assert [name for name in known() if f"`{name}`" not in page] == []


def test_every_page_that_the_code_names_exists():
    patterns = ["src/**/*.py", "src/**/templates/*", "workflow/**/*.*", "*.yaml", "Makefile"]
    texts = [file.read_text() for pattern in patterns for file in REPOSITORY.glob(pattern)]
    named = {name for text in texts for name in re.findall(r"docs/[\w.-]+\w", text)}
    assert [name for name in named if not (REPOSITORY / name).exists()] == []


def test_the_readme_links_to_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@each_page
def test_every_link_leads_to_a_file_and_its_heading(page):
    for name, anchor in re.findall(r"]\(([\w./-]*)(?:#(.*?))?\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def commands(page, program):
    """The arguments of each call of the program, in a block of code or in the text."""
    lines = re.findall(r"`([^`\n]+)`", page.read_text())
    for kind, block in blocks(page):
        lines += {"sh": block.splitlines(), "console": re.findall(r"(?m)^\$ (.*)", block)}.get(kind, [])
    calls = [call for line in lines for call in line.split(" && ") if call.startswith(f"{program} ")]
    return [shlex.split(call, comments=True)[1:] for call in calls]


@each_page
def test_every_samestep_command_parses(page, capsys):
    for words in commands(page, "samestep"):
        with contextlib.suppress(SystemExit):
            parser.build(words).parse_args(words)
        error = capsys.readouterr().err
        # The text may name a command without the arguments that it needs.
        is_a_name = "are required" in error and f"`samestep {shlex.join(words)}`" in page.read_text()
        assert not error or is_a_name, words


def test_every_snakemake_command_parses_and_has_real_targets_and_options():
    from snakemake.cli import get_argument_parser

    snakemake = get_argument_parser()
    rules = "".join(file.read_text() for file in REPOSITORY.glob("workflow/**/*.smk"))
    for words in (words for page in PAGES for words in commands(page, "snakemake")):
        args = snakemake.parse_args(words)
        assert all(f"rule {target}:" in rules for target in args.targets or []), words
        config.Options.model_validate(dict(option.split("=", 1) for option in args.config or []))
        assert all((REPOSITORY / file).exists() for file in args.configfile or []), words


def test_every_make_target_exists():
    makefile = (REPOSITORY / "Makefile").read_text()
    targets = {
        word for page in PAGES for words in commands(page, "make") for word in words if "=" not in word
    }
    assert [target for target in targets if f"\n{target}:" not in makefile] == []


@pytest.mark.parametrize("name", ["suites.md", "logs.md"])
def test_every_example_of_a_config_loads(name, tmp_path):
    (tmp_path / "train.py").touch()
    (tmp_path / "workloads").symlink_to(REPOSITORY / "workloads")
    for block in [block for kind, block in blocks(DOCS / name) if kind == "yaml"]:
        # The other interpreter of one example does not exist here.
        (tmp_path / "config.yaml").write_text(block.replace("../nightly/bin/python", "python3"))
        assert load(tmp_path).cases
