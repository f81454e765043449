"""Shows verdicts as JSON, markdown, plots and terminal text. It computes none."""
