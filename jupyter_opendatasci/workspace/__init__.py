"""The user's variables and files: listing, atomic updates, undo and privacy."""
