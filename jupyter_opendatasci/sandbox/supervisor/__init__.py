"""The guest's parent process, which brokers its system calls, enforces its limits and cleans up."""
