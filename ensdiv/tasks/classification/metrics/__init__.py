"""A classifier's metrics, and their limits."""
