"""The reading of the figures that a script prints."""

import pytest

from samestep.records.figures import Streams, figures_in, unnamed_in


@pytest.mark.parametrize(
    ("line", "figures"),
    [
        ("step 250: train loss 1.9637, val loss 2.0673", {"val loss": 2.0673}),
        (
            "{'eval_loss': '0.53', 'eval_runtime': '0.02', 'eval_samples_per_second': '90', 'epoch': '1'}",
            {"eval_loss": 0.53},
        ),
        (
            "Test set: Average loss: 0.0261, Accuracy: 9914/10000 (99%)",
            {"average loss": 0.0261, "accuracy": 9914},
        ),
        (
            "| end of epoch 1 | time: 3.1s | valid loss 5.54 | valid ppl 254.6",
            {"valid loss": 5.54, "valid ppl": 254.6},
        ),
        (" * Acc@1 69.758 Acc@5 89.078", {"acc@1": 69.758, "acc@5": 89.078}),
        ("epoch 3 loss=0.5 val_acc=91.5%", {"val_acc": 0.915}),
        ("Validation took 3.2 s at 512 samples/s", {}),
        ("Epoch 2, val loss: 0.25.", {"val loss": 0.25}),
        ("epoch 2: train loss 0.17, accuracy 0.76", {"accuracy": 0.76}),
        ("Train: loss 0.17, accuracy 0.76", {}),
        ("Validation results\n  accuracy: 0.5\n  loss: 0.25", {"accuracy": 0.5, "loss": 0.25}),
        ("Running the evaluation\nepoch 3 loss=0.5 val_acc=0.9", {"val_acc": 0.9}),
        ("val_acc 0.9\nloss 0.5", {"val_acc": 0.9}),
        ("iter 40: loss 2.1, acc 0.3, time 20ms", {}),
    ],
)
def test_the_figures_of_validation_are_told_from_other_numbers(line, figures):
    assert {
        name: each.values[0] for name, each in figures_in(line.split("\n"), False).items()
    } == pytest.approx(figures)


@pytest.mark.parametrize(
    "table",
    [
        "epoch,train_loss,val_loss\r\n1,0.5,0.25\r\n",
        "          precision  support\n   cat      0.25       12\n",
        "+---+\n| Class | IoU | Time |\n+---+\n| big cat | 25.00% | 0.123 |\n",
        "Starting\nepoch train_loss val_loss\n1 0.5 0.25\n",
        "Epoch  Train loss  Val loss   Time\n-----\n  1/9      0.5      0.25  00:12\n",
        "| epoch | train loss | val loss |\n|---|---|---|\n| 1 | 0.5 | \x1b[32m0.25\x1b[0m |\n",
    ],
)
def test_a_row_gets_its_headers_names(table):
    lines = [*Streams().lines("stdout", table)]
    assert [each.values for each in figures_in(lines, False).values()] == [[0.25]]
    assert not unnamed_in(lines)


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        ("3 0.512 1.25e-02", [0.512, 0.0125]),
        ("Epoch 3: 0.512 | 12.25s", [0.512]),
        ("[3/10] 91.25% 0.31 ms 1.5", [91.25]),
        ("  cat  0.594  0.380", [0.594, 0.38]),
        ("elapsed 0.594 0.380", []),
        ("took 0.512", []),
        ("12:30:01.125", []),
    ],
)
def test_numbers_without_a_name_are_kept_apart(line, numbers):
    assert [each.values[0] for each in unnamed_in([line]).values()] == numbers
