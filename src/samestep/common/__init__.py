"""What every package uses: errors, files, git, paths and the base of stored models."""
