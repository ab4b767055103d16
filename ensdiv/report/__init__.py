"""Show a comparison: in the terminal, as a page, and in files that scripts read."""
