"""The turn loop and the agents that run it."""
