"""`category_encoding="target"`: trees grow on numeric columns derived from the categorical ones,
and are stored with ordinary categorical splits.

`statistics` has the steps. A `sample` decides what to adjust for (`additive`) and which `pairs`
matter, `sums` adds up all rows by category, and `columns` makes tables of derived values from the
sums. `rows` looks rows up in the tables, and `splits` turns thresholds into sets of categories.
"""
