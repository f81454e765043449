"""The arithmetic of comparing two sides over several seeds."""
