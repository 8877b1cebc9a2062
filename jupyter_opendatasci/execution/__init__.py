"""One transaction per turn: send variables to the sandbox, run steps, then compute and apply the changes."""
