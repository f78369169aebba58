"""`tune`: trials of several folds each, of which the best are blended into one model.

The ranks run the trials (`search`, `running`) and report on them (`trial`). The caller keeps the
reports (`journal`), and makes the result from them (`blend`, `result`).
"""

MAX_TRIALS = 10_000
