"""The HTTP routes, and the checks that stand in front of them."""
