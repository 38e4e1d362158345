"""The shortest-path engines."""
