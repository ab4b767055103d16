"""Segmenters: their fidelity, speed and memory."""
