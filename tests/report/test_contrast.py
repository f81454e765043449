from hypothesis import given
from hypothesis import strategies as st
from records import FINGERPRINT, record

from samestep.report.contrast import briefly, command_changes, contrast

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


def test_a_changed_value_keeps_its_flag_and_a_new_flag_stands_alone():
    old, new = (record(command=f"python a.py --pad {each}") for each in ("0 --fast", "1 --fast --fused"))
    words = [("same", "--pad"), ("removed", "0"), ("added", "1"), ("added", "--fused")]
    assert briefly(command_changes(old, new)) == words


def test_a_library_that_one_side_did_not_import_is_no_difference():
    new = record(fingerprint=FINGERPRINT | {"libraries": {"numpy": "2.0", "PIL": "13"}})
    assert contrast(record(), new, "reference", None).environment == [("numpy", "2.4.6", "2.0")]
