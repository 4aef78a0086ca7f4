"""Transforms a sequential program of passes into the stages of a Problem. `stages.assemble` is the way in."""
