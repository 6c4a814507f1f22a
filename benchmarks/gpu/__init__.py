"""Checks inferd on a GPU, then times it beside PyTorch on seeded models. It needs no network."""
