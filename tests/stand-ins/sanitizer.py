"""A stand-in for compute-sanitizer that replays recordings.

It runs the program, which says what it "did" by appending lines to $STAND_IN_EVENTS: the name of a recording of
2025.3, and optionally how many times. A program that appends nothing made no CUDA call. The program can read the
sanitizer's flags in $STAND_IN_FLAGS. $STAND_IN_FAULT makes the sanitizer itself misbehave.
"""

import os
import signal
import subprocess
import sys
import time

RECORDINGS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "recordings")
MARK = "========= "
MADE_UP = {
    "proof": "Invalid __global__ write of size 4 bytes\n    at cudacheck_proof+0x30 in cudacheck-proof.cu:7",
    "out-of-memory": 'Program hit cudaErrorMemoryAllocation (error 2) due to "out of memory" on CUDA API call to cudaMalloc.',
}


def read(*path):
    with open(os.path.join(RECORDINGS, *path)) as file:
        return file.read()


def records(event):
    name, _, times = event.partition(" ")
    if name in MADE_UP:
        return ["".join(MARK + line + "\n" for line in MADE_UP[name].split("\n"))]
    # The first block has the banner, and the last is the summary.
    return read("2025.3", name, "log.txt").split("\n", 1)[1].split(MARK + "\n")[:-1] * int(times or 1)


def main():
    words, flags = sys.argv[1:], {}
    if words == ["--help"]:
        lacking = os.environ.get("STAND_IN_LACKS", "--none")
        return print(read("2025.3", "help.txt").replace(lacking, ""))
    while words[0].startswith("--"):
        name, _, value = words.pop(0).partition("=")
        if name in flags or name not in read("2025.3", "help.txt"):
            sys.exit(255)
        flags[name] = value or words.pop(0)
    log = open(flags["--log-file"].replace("%%", "%"), "w", buffering=1)
    fault = os.environ.get("STAND_IN_FAULT")
    if fault == "silent":
        sys.exit(subprocess.call(words))
    log.write(MARK + "COMPUTE-SANITIZER\n")
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "hang":
        time.sleep(600)
    if fault in ("blind", "unsupported"):
        code = subprocess.call(words)
        complaint = MARK + "Error: Device not supported. Please refer to the documentation\n" if fault == "unsupported" else ""
        log.write(complaint + MARK + f"ERROR SUMMARY: {int(bool(complaint))} errors\n")
        sys.exit(code)

    events = open(log.name + ".events", "w+")
    given = " ".join(f"{name} {value}" for name, value in flags.items())
    child = subprocess.Popen(words, env=dict(os.environ, STAND_IN_EVENTS=events.name, STAND_IN_FLAGS=given))
    count, used_cuda, running = 0, False, True
    while running:
        running = child.poll() is None
        for event in events.read().splitlines():
            used_cuda = True
            for record in records(event):
                count += 1
                if count <= int(flags["--print-limit"]) or flags["--print-limit"] == "0":
                    log.write(record + MARK + "\n")
        time.sleep(0.005)
    summary = f"ERROR SUMMARY: {count} errors" if used_cuda else "Error: Target application terminated before first instrumented API call"
    log.write(MARK + summary + "\n")
    sys.exit(child.returncode if used_cuda else 255)


main()
