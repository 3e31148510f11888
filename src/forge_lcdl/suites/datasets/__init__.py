"""Reading a suite's cases from a table."""
