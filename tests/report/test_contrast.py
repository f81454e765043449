from hypothesis import given
from hypothesis import strategies as st
from records import record

from samestep.report.contrast import command_changes, contrast

COMMANDS = st.lists(st.sampled_from(["python", "a.py", "--lr", "1", "2"]), min_size=1).map(" ".join)


@given(COMMANDS, COMMANDS)
def test_both_commands_can_be_read_from_their_changes(old, new):
    changes = command_changes(record(command=old), record(command=new))
    read = [" ".join(words for how, words in changes if how != other) for other in ("added", "removed")]
    assert read == ([old, new] if old != new else ["", ""])


def test_an_older_revision_differs_in_its_code_and_not_in_its_command():
    command = f"(cd .snakemake/samestep/revisions/{'b' * 40} && PYTHONPATH=src:. python train.py)"
    found = contrast(record(command=command, revision="b" * 40, torch="2.1"), record(), "reference", None)
    assert (found.command, found.environment) == ([], [("torch", "2.1", "2.14.1")])
    assert found.code == "It runs the working tree, and the reference commit bbbbbbbbbbbb."
