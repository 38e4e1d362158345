"""From data as people hold it to arrays of real numbers."""
