"""Operators that only lowerings and rewrites emit. A model cannot name them.

A model that keeps a large table in its attributes has it checked and arranged once, at load, and
handed to one of these as constant inputs. They have no schema, so their results are taken to have
the dtype of their first input.
"""

PRIVATE = "inferd"
