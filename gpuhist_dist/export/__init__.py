"""A model and its results in the forms of other tools. Each module imports its tool when used."""
