"""Pure functions that compare two runs and say what they saw. They decide no pass or fail."""
