"""A process that kills a cluster's nodes and removes its directory when its parent finishes or dies.

It waits for EOF on a pipe, which the kernel closes however the parent exits.
"""

import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil


class CleanupProcess:
    def __init__(self, directory, lock):
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],  # the addresses stay claimed until the nodes are gone
            start_new_session=True,  # out of reach of Ctrl-C
        )

    def watch(self, pid):
        self._process.stdin.write(b"%d\n" % pid)
        self._process.stdin.flush()

    def finish(self):
        self._process.communicate(b"done\n")  # a forked child of the parent may hold the pipe open


def _main(directory):
    processes = []
    for line in sys.stdin:
        if line == "done\n":
            break
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(line)))  # psutil notices when a pid is reused
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _main(sys.argv[1])
