"""Compares the product with its peers, each in a separate environment."""
