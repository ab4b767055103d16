"""Classification: one label an image, and a member's logits over the classes."""
