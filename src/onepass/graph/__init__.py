"""The operations that operators and fusion share, each with its result rule and its lowering; and their scheduler."""
