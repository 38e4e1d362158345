"""Maps: their points, and what is drawn around them."""
