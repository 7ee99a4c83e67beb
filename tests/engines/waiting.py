"""Time limits, in seconds. Several engines start at once, and they may have two cores."""

PATIENCE = 120
TEST_LIMIT = 300
