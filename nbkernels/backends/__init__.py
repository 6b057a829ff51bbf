"""Where the work runs. Each back end implements `Backend`, and is imported on its first use."""
