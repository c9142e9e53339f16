"""Judges candidates with the simulator, which gives one answer every time and knows the right values."""
