"""The page of one comparison."""

import html
import re
import shlex
import shutil

import pytest
from jobs import REPOSITORY
from records import measurement, record, speed_check

from samestep.adhoc import page
from samestep.adhoc.comparison import Comparison
from samestep.cli import main
from samestep.config.cases import Speed
from samestep.run.job import Job


def text_of(content):
    return html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]+>", "", content))


def test_a_comparison_of_speed_alone_has_a_page_without_secrets(tmp_path):
    jobs = [Job(["python", "a.py", *flags], 3) for flags in ([], ["--token", "abcdefgh"])]
    speed = speed_check(measurement([0.5] * 5), Speed(at_least=1), record())
    result = Comparison(numerics=None, speed=speed, reference=None, candidate=None)
    text = text_of(page.page_of(page.of_comparison(result, jobs, tmp_path, ["--only=speed"])).decode())
    assert "compare / candidate is slower than the reference: 0.500x" in text
    repeat = shlex.split(re.search("Repeat, once you fill in <hidden> (.*)", text)[1])
    assert repeat == ["samestep", "compare", "python a.py", "python a.py --token '<hidden>'", "--only=speed"]
    assert "abcdefgh" not in text


def test_the_page_of_a_crashed_command_is_undecided_and_quotes_its_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("raise KeyError('one')\n")
    (tmp_path / "b.py").write_text("raise KeyError('two')\n")
    assert main(["compare", "python a.py", "python b.py", "--seed", "0", "--html", "out/page.html"]) == 3
    text = text_of((tmp_path / "out/page.html").read_text())
    for words in ("INCONCLUSIVE: samestep", "Not decided", "KeyError: 'two'", "+raise KeyError('two')"):
        assert words in text
    assert "samestep compare 'python a.py' 'python b.py' --seed=0\n" in text
    assert "The whole log" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "words", "finding"),
    [
        ("compare", "slow-decay", "compare / candidate diverged from the reference in optimizer at step 11"),
        ("resume", "resume new-optimizer", "resume / run lost its optimizer state on resuming"),
    ],
)
def test_the_page_of_a_real_divergence(tmp_path, monkeypatch, command, words, finding):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REPOSITORY / "tests/scripts/epochs.py", "train.py")
    flags = ["--share-import", "--steps=5", "--html=page.html", *["--only=numerics"] * (command == "compare")]
    assert main([command, "python train.py", f"python train.py {words}", *flags]) == 1
    text = text_of((tmp_path / "page.html").read_text())
    assert finding in text
    assert f"Repeat samestep {command} 'python train.py' 'python train.py {words}'" in text
