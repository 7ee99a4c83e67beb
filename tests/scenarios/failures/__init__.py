"""A death, a stall or damage costs sharing at most, and never a byte."""
