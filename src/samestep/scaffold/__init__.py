"""The files that make a user's repository a project."""
