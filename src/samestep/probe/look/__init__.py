"""A close look at one step or one token, by which a divergence is placed. See records/look.py."""
