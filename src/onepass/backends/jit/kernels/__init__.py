"""The one kernel generator: a formula and a schedule in, the IR of a function that computes one tile out."""
