"""`category_encoding="target"`: trees grow on numeric columns derived from the categorical ones,
and are stored with ordinary categorical splits.

`sums` adds up the targets by category, `columns` makes tables of derived values from the sums,
`rows` looks rows up in the tables, and `splits` turns thresholds into sets of categories.
"""
