"""The ladder of widths, on made-up scripts that lack the memory for some of its rungs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from traces import Script, compared, judged

RUNGS = st.integers(0, 3)


@given(RUNGS, RUNGS, st.booleans(), st.booleans())
def test_a_lack_of_memory_chooses_the_width_and_is_never_the_verdict(old, new, has_bug, from_baseline):
    change = {"gradients": 1.1} if has_bug else {"rounding": 2e-7}
    found = judged(Script(rung=new, **change), Script(rung=old), from_baseline=from_baseline)
    # A baseline holds its own width, and no other.
    if from_baseline and new > max(old, 1) and old < 3:
        assert found.verdict == "inconclusive"
        return
    assert found.verdict == ("diverged" if has_bug else "equivalent")
    assert found.width == [64, 64, 32, None][max(old, new)]
    assert ("decided in float32" in " ".join(found.details)) == (found.width == 32)


@pytest.mark.parametrize("rung", [0, 1, 2])
def test_the_runs_that_did_not_fit_count_as_starts(rung):
    found, *traces = compared(Script(rung=rung), Script(rung=rung, gradients=1.1))
    assert found.starts == sum(map(len, traces))


@pytest.mark.parametrize(("bits", "width"), [(7, 32), (23, None)])
def test_float32_is_tried_where_it_is_wider_than_the_script(bits, width):
    class NoDouble(Script):
        def trace(self, spec):
            refuses = spec.wide and spec.width == 64
            return Script(in_float64=None).trace(spec) if refuses else super().trace(spec)

    found = judged(NoDouble(bits=bits, gradients=1.002), NoDouble(bits=bits))
    assert (found.verdict, found.phase, found.width) == ("diverged", "backward", width)
