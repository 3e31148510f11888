"""Running suites: from a plan of trials to rows, and from rows to a result."""
