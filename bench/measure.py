"""Runs a command, then prints its seconds and peak resident memory as a last line of JSON.

It is a process of its own because a child's peak starts at its parent's.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
    seconds = time.perf_counter() - start
    print(f'{{"process_s": {seconds}, "peak_mib": {usage.ru_maxrss / 1024}}}')
    sys.exit(os.waitstatus_to_exitcode(status))
