"""Define suites, read them from files, check them for mistakes, and compare outputs with their expectations.

A suite passes through `registry` (find or load it), `completion` (import its functions and read its dataset) and
`validation` (name its mistakes). During a run, `expect` compares each output and `figures` breaks the result down.
"""
