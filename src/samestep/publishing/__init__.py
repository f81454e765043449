"""A project's own published reports: storing one, rebuilding it, and measuring it again."""
