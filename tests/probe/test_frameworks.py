"""Needs envs/requirements-frameworks.txt, which `make test-slow` installs, and downloads distilgpt2."""

import pytest

pytestmark = pytest.mark.slow


def test_the_hugging_face_trainer(compare):
    pytest.importorskip("transformers")
    script = {"script": "with_trainer.py", "steps": 4}
    check = compare("", "accumulate eager", **script)
    assert check.verdict == "equivalent", check.model_dump(exclude={"phases"})
    check = compare("", "accumulate backward-bug", **script)
    assert (check.phase, check.tensor) == ("backward", "transformer.h.3.mlp.c_fc.weight")
    assert not (compare.folder / "out").exists()


def test_lightning(compare):
    pytest.importorskip("lightning")
    check = compare("", "accumulate", script="with_lightning.py")
    assert check.verdict == "equivalent", check.model_dump(exclude={"phases"})
    check = compare("", "accumulate backward-bug", script="with_lightning.py")
    assert (check.phase, check.tensor) == ("backward", "net.0.weight")
    assert not (compare.folder / "out").exists()
