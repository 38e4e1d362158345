"""Shortest paths and landmarks."""

# The choice of a route.
SCATTERED_SOURCES = 20  # vertices for each source, from which the searches share no work
MANY_SOURCES = 2048  # from which scattered ones gain by relaxation, in a graph of high dimension
TABLE_SOURCES = 3  # vertices for each source, up to which a table of all pairs repays its cost
TABLE_BYTES_PER_PAIR = 24  # with the table's copies
DENSE_EDGE_SHARE = 1 / 4  # of all pairs, from which Floyd-Warshall beats SciPy's Dijkstra
LEAST_REACH = 1 / 16  # share of the vertices that a source must reach, for relaxation to pay
REACH_SAMPLES = 5

# Contraction's work is counted in edges read. It may take so many for each source and edge:
BUDGET_AGAINST_RELAXATION = 0.08
BUDGET_AGAINST_UNSTORED = 0.15  # relaxation in every pass; images are forecast at 0.2 and more
BUDGET_AGAINST_DIJKSTRA = 0.8
LEAST_HIERARCHY_WORK = 0.55  # for an edge of a flat sheet, over the mean degree and n^(1/3)
TRIAL_SHARE = 0.03  # of the budget, that is spent before a forecast can end it
TRIAL_WORK = 1e6  # and at least this, which takes a few milliseconds
DENSE_SHARE = 1 / 10  # of the remaining vertices: the degree at which work peaks
FORECAST_ROUNDS = 3  # over which the growth of the degree is measured
WORK_POWER = 1.75  # of the mean degree, as which the work of removing a vertex grows

# Its rounds.
CANDIDATE_SHARE = 1 / 3  # of the vertices, the least important, that a round may remove
GREATEST_DEGREE = 1.5  # of those, over the mean
SAMPLED_DEGREE = 48  # mean, above which paths are counted from a share of the vertices
SAMPLING_POWER = 0.6  # of the degree, as which that share falls
PRIOR_PATHS = 1  # times the mean degree: added to each count, since a low one is mostly chance
ROW_SLACK = 1.25  # room for a row to grow in place
LEAST_STEPS = 2  # in which a round raises the importance up to which vertices go
STEP_EDGES = 300_000_000  # read between two chances for Ctrl-C
THREAD_EDGES = 200_000  # that repay the waking of one more thread
BLOCKS_PER_THREAD = 4
LEAST_CELL = 1000  # vertices in a run that one thread contracts
CELL_SPANS = 2.1  # its length over that of a mean neighborhood; above 2, so that some vertex fits
SAMPLED_SPANS = 64

# Most paths pass through hubs, so their panels are found first: the classes of degree end here.
DEGREE_QUANTILES = (0.5, 0.75, 0.9)

# The search by a frontier.
FRONTIER_DEPTH = 1.4  # in median edges: a deeper one repeats visits, a shallower takes more rounds
FRONTIER_WORK = 3  # times the graph's size, after which a search is left to Dijkstra's heap
SAMPLED_EDGES = 4096  # for their median

# Bytes in a batch of Dijkstra's rows.
SEARCH_BYTES = 1 << 18  # small, so that threads can share a few landmarks
DIRECTED_SEARCH_BYTES = 1 << 21  # a directed search may end at once
SCIPY_SEARCH_BYTES = 1 << 23  # SciPy checks the graph on every call

# Tables of all pairs.
TABLE_BLOCK_BYTES = 1 << 18
PIVOTS = 32  # that Floyd-Warshall takes at a time
FLOYD_WARSHALL_BLOCKS = 4  # of rows, which threads share
ELIMINATED_AT_ONCE = 16  # vertices, in one copy of the band
SPARSE_SUBSTITUTION = 8000  # entries, from which it pays to skip the rows that no edge leads to

WAVES = 32  # in which panels are stored: each wave starts from those of the waves before
SWEEPS_BACK_AND_FORTH = 5  # after which the vertices are sorted by distance

# Landmarks.
LANDMARK_BLOCK_BYTES = 1 << 28
