"""A record is what one run comes to: its losses, digests, timings and fingerprint."""
