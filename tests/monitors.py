"""A Monitor made of one function for each kind of update."""

from gpuhist_dist.monitor import Monitor


def monitoring(on_advance=None, on_start=None, log=None):
    """`log` is given a line of text, and the others an Update."""

    def listener(update):
        function = {"advance": on_advance, "start": on_start}.get(update.kind, log)
        if function:
            function(update if update.kind in ("advance", "start") else update.text)

    return Monitor(listener)
