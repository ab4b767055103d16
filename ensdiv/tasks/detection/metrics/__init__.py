"""A detector's metrics, and their limits."""
