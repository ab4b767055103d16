"""Does an ensemble's accuracy and diversity survive quantization, under corruption too?"""

__version__ = "0.3.0"
