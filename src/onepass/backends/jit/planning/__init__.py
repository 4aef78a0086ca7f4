"""From a Problem to loops and tiles. Pure functions over tuples: nothing here needs LLVM."""
