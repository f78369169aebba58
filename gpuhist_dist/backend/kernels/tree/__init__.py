"""Growing a tree: its root, histograms, row partition and the commit of each step."""
