"""Measures the overhead that the product adds to the time of the model and the code."""
