"""Running several requests as one, where the graph proves that no answer changes."""
