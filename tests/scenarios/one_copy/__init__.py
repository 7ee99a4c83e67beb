"""Processes that load the same bytes hold one copy of them, however they load."""
