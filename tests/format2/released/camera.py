def negative(frames, severity, generators):
    return 255 - frames
