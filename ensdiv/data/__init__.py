"""From files to uint8 batches. Nothing here imports torch."""
