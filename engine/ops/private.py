"""Operators that only lowerings emit.

A model that keeps a large table in its attributes has it checked and arranged once, at load, and
handed to one of these as constant inputs. They have no schema, so their results are taken to have
the dtype of their first input.
"""

PRIVATE = "inferd"
