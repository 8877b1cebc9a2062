"""The embedded model, which runs `mistralrs` in a subprocess and communicates through pipes."""
