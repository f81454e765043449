import pytest

from samestep.probe.whole_run.early_stops import leaves_by_results


@pytest.mark.parametrize(
    ("source", "may"),
    [
        ("for x in xs:\n  if step >= args.max_steps or args.dry_run: break", False),
        ("if __name__ == '__main__': sys.exit(main())", False),
        ("for x in xs:\n  if bad_epochs > 3: break", True),
        ("for x in xs:\n  if num_bad_epochs > 3: break", True),
        ("for x in xs:\n  if total_loss < 0.1: break", True),
        ("for x in xs:\n  if step > 5:\n    if nothing_gained: break", True),
        ("for x in xs:\n  if score > top: keep()\n  else: break", True),
        ("def check(score):\n  if score > 0.9: sys.exit(0)", True),
    ],
)
def test_only_a_condition_on_more_than_counts_may_stop_a_run_early(source, may):
    assert leaves_by_results(source) == may
