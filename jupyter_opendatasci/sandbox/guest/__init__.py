"""The process that runs generated code. Nothing here is trusted once a step has run."""
