from hypothesis import given
from hypothesis import strategies as st
from records import record, verdict

from samestep.report.grid import grid

GOOD, BAD = verdict(record(), record()), verdict(record(), record([3.0, 2.5, 1.0]))


def cases(*cells, failing=0):
    return [
        (BAD if i == failing else GOOD).model_copy(update={"name": f"n-{i}", "variables": cell})
        for i, cell in enumerate(cells)
    ]


def texts(made):
    return [(*values, *(cell and cell.text for cell in cells)) for values, cells in made.rows]


def test_a_full_matrix_has_a_variable_across_and_leaves_out_what_is_constant():
    cells = [{"level": level, "size": size, "model": "a"} for level in ("O1", "O2") for size in "124"]
    made = grid(cases(*cells[:-1], failing=1))
    assert (made.row_axes, made.column_axis, made.columns) == (["level"], "size", ["1", "2", "4"])
    assert texts(made) == [
        ("O1", "identical", "diverged at step 2", "identical"),
        ("O2", "identical", "identical", None),
    ]


def test_a_sparse_matrix_has_the_sides_across():
    made = grid(cases({"level": "O0", "scale": "None"}, {"level": "O1", "scale": ["a", "b"]}))
    assert (made.row_axes, made.column_axis, made.columns) == (["level", "scale"], None, ["reference", "new"])
    assert texts(made) == [("O0", "None", "ran", "diverged at step 2"), ("O1", "a b", "ran", "identical")]


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from("-123")), min_size=2, max_size=30))
def test_every_case_has_one_row_and_no_failure_is_hidden(cells):
    made = grid(cases(*cells))
    rows = [{cell.case for cell in row if cell} for _, row in made.rows]
    assert sorted(case for row in rows for case in row) == sorted(f"s/n-{i}" for i in range(len(cells)))
    assert [cell.case for _, row in made.rows for cell in row if cell and cell.outcome == "fail"] == ["s/n-0"]
