"""Idle processes give up the card, and wake where they were."""
