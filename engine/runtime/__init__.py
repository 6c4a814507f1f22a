"""Running a graph: plans, their steps and their memory."""
