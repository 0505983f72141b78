import os
import sys

from rleval.cli import main

# `python -m` puts the current folder on the path, where a stranger's file could pose as a library.
if sys.path[0] == os.getcwd() and not sys.flags.safe_path:
    del sys.path[0]
main(prog_name="rleval")
