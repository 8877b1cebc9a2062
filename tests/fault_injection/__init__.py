"""Seeded fault runs through a real kernel: `python -m tests.fault_injection --turns 1000 --seed 1`."""
