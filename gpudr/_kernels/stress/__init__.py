"""The loops over pairs that give stress and its derivatives."""
