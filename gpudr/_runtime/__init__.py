"""Where and how work runs: backends, input, configuration, memory, threads and clusters."""
