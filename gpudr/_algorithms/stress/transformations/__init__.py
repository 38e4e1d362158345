"""How dissimilarities become disparities, and the stress under each such transformation."""
