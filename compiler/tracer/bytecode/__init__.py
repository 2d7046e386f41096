"""CPython's bytecode, read alike for every version, and frames handed back to CPython."""
