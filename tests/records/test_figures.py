"""The reading of the figures that a script prints."""

import pytest

from samestep.records.figures import figures_in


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
