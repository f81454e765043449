"""The ways in which a spec alters a run. setup.py turns them on."""
