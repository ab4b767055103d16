"""Detection: any number of labelled objects an image, and a member's scored boxes."""
