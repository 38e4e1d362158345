"""The neighbour graph, and geodesics in it."""
