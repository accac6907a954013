"""Runs a command, and prints its seconds and its peak resident bytes as the last line.

Linux counts the memory of a parent in its child's peak, so the parent must be as small as this script.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call(sys.argv[1:])
    seconds = time.perf_counter() - start
    print(f"\n{seconds} {1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
    sys.exit(status)
