"""Tells the user what a fused call has done: the `timeline` of a profile, `explain` and `report`."""
