"""Static analysis of the names that code reads, binds and mutates."""
