"""The loops that select and rank neighbours."""
