"""Where arrays live, and which backend a job gets."""
