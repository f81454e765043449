"""The verdict on one script: whether it repeats itself and stays finite. It is as pure as judge/plan is."""
