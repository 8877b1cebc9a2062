"""Reads the interpreter state that affects what code computes: settings, the environment and modules.

`adapters`, `slots`, `snapshot` and `user_modules` are used in both the user's kernel and the sandbox.
"""
