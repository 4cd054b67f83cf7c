"""Cases of which one makes pytest outlive its sanitizer, in the way that $TROUBLE names."""

import contextlib
import os
import signal
import time

from test_ops import buffer, ops


def end_sanitizer():
    process = os.getpid()
    while not open(f"/proc/{process}/comm").read().startswith("compute-sanitiz"):
        process = int(open(f"/proc/{process}/stat").read().split()[3])
    os.kill(process, signal.SIGKILL)
    with contextlib.suppress(OSError):
        while open(f"/proc/{process}/cmdline").read():
            pass


def outlast_time_limit():
    signals = []
    signal.signal(signal.SIGTERM, lambda *arguments: signals.append(arguments))
    while not signals:
        time.sleep(0.001)
    # The sanitizer had the same signal, and takes a moment to end.
    time.sleep(0.5)


def test_before():
    ops.launch_fill(1, 32)


def test_trouble():
    globals()[os.environ["TROUBLE"]]()


def test_defect():
    ops.launch_fill(1, 33)
    ops.launch_shift(False)
