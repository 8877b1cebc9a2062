"""The confined process that runs generated code."""
