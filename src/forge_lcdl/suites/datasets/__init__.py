"""Read a suite's cases from a table.

`tables` finds the wanted columns in the rows that `text_formats` and `binary_formats` parse. `dataset` turns each row
into a case, using `cells` and `expected` to give each cell its type. `arguments` does the same for a marked test.
"""
