"""Precision, compilation and attention. None of it changes the maths."""
