"""Removes a directory that generated code had write access to."""

import os
import subprocess


def remove_directory(directory: str) -> None:
    # `shutil.rmtree` fails on a directory that is unreadable or nested a thousand levels deep.
    if os.path.isdir(directory):
        script = 'rm -rf -- "$0" || { chmod -R u+rwx "$0"; rm -rf -- "$0"; }'
        null = subprocess.DEVNULL
        subprocess.run(["/bin/sh", "-c", script, directory], stdin=null, stderr=null, start_new_session=True)
