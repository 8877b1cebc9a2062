"""The request handlers that run in the sandbox. The host validates all that they return.

They do not log, because generated code may have attached log handlers that write to the user's files.
"""
