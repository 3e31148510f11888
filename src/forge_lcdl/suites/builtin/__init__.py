"""Hold the suites that come with the package. `registry` imports each one on first use."""
