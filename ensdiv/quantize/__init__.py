"""INT8 and FP8: decide a plan from calibration photos, and write it into a graph as Q/DQ nodes."""
