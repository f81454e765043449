"""One file for each program, or family of programs. kinds.py says what one must hold."""
