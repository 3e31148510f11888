"""A test with the `lcdl_eval` marker is a suite, and each of its parameter sets is a case."""
