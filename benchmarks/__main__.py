"""Runs each benchmark that needs no peer and no model, in sequence."""

import argparse
import subprocess
import sys

argparse.ArgumentParser(description=__doc__).parse_args()
for name in (
    "overhead",
    "variable_transfer",
    "table_diff",
    "chat_latency",
    "profile_speed",
    "number_check",
    "secrets_check",
):
    print(f"\n## python -m benchmarks.{name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
