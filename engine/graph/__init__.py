"""Loading a model into a graph, and the rewrites that hold on any device."""
