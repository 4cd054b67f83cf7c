"""A stand-in for compute-sanitizer that replays the recordings of version 2025.3.

It runs the program, which says what it did by appending lines to the file $STAND_IN_EVENTS. Each
line is the name of a recording, optionally followed by how many times it happened. A program that
appends nothing has made no CUDA call. The stand-in driver also appends the line
`write KERNEL THREAD BLOCK ADDRESS` for each invalid write. The file $STAND_IN_PROGRESS is as long
as the lines logged so far.

Like the real sanitizer, each tool reports only its own kinds of defect:

    memcheck    invalid accesses, failed asserts and API errors, and with `--leak-check full` the
                leaks, once the program has ended
    racecheck   races, under a closing RACECHECK SUMMARY
    initcheck   reads of uninitialized memory
    synccheck   barrier errors

The program can read the sanitizer's flags in $STAND_IN_FLAGS. $STAND_IN_LACKS takes one flag out of
`--help`, $STAND_IN_HAS adds one, and $STAND_IN_FAULT makes the sanitizer itself misbehave.
"""

import os
import signal
import subprocess
import sys
import time

RECORDINGS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "recordings", "2025.3")
MARK = "========= "
SEPARATOR = MARK + "\n"
NOT_CHECKED = 255
# It alone may be given several times.
EXCLUSION = "--kernel-name-exclude"

# These events have no recording.
MADE_UP = {
    "proof": [
        "Invalid __global__ write of size 4 bytes",
        "    at cudacheck_proof+0x30 in cudacheck-proof.cu:7",
    ],
    "unhandled": ["Internal Sanitizer Error: The Sanitizer failed to handle a hardware exception."],
    "out-of-memory": [
        'Program hit cudaErrorMemoryAllocation (error 2) due to "out of memory" '
        "on CUDA API call to cudaMalloc."
    ],
}

# The tool that reports a record, by the record's first words.
OWNERS = {
    "Invalid __": "memcheck",
    "Warp assert": "memcheck",
    "Program hit": "memcheck",
    "Leaked": "memcheck",
    "Error: Race reported": "racecheck",
    "Error: Potential": "racecheck",
    "Internal Sanitizer": "racecheck",
    "Uninitialized": "initcheck",
    "Barrier error": "synccheck",
}

DEFAULTS = {
    "--tool": "memcheck",
    "--print-limit": "100",
    "--leak-check": "no",
    "--report-api-errors": "explicit",
    "--check-exit-code": "yes",
}


def read(*path):
    with open(os.path.join(RECORDINGS, *path)) as file:
        return file.read()


def help_text():
    text = read("help.txt").replace(os.environ.get("STAND_IN_LACKS", "--none"), "")
    return text + "  " + os.environ.get("STAND_IN_HAS", "") + " arg\n"


def counted(number, noun):
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def parse(words):
    """Splits the command line into the flags and the program. A bad flag ends the sanitizer."""
    flags = {}
    while words[0].startswith("--"):
        name, _, value = words.pop(0).partition("=")
        is_repeated = name in flags and name != EXCLUSION
        if is_repeated or name not in read("help.txt") + help_text():
            sys.exit(NOT_CHECKED)
        flags[name] = f"{flags.get(name, '')} {value or words.pop(0)}".lstrip()
    return flags, words


def invalid_write(kernel, thread, block, address):
    lines = [
        "Invalid __global__ write of size 4 bytes",
        f"    at {kernel}+0x60 in {kernel}.cu:3",
        f"    by thread ({thread},0,0) in block ({block},0,0)",
        f"    Access to {int(address, 16):#x} is out of bounds",
    ]
    return "".join(MARK + line + "\n" for line in lines)


def records_of(event, flags):
    """Returns the records that all the tools together would print for one line of events."""
    name, _, times = event.partition(" ")
    if name == "write":
        kernel, *access = times.split()
        is_excluded = f"kne={kernel}" in flags.get(EXCLUSION, "").split()
        return [] if is_excluded else [invalid_write(kernel, *access)]
    if name in MADE_UP:
        records = ["".join(MARK + line + "\n" for line in MADE_UP[name])]
    else:
        _banner, rest = read(name, "log.txt").split("\n", 1)
        *records, _summary = rest.split(SEPARATOR)
    return records * int(times or 1)


def owner_of(record):
    for start, tool in OWNERS.items():
        if record.startswith(MARK + start):
            return tool
    sys.exit(f"the stand-in does not know which tool reports this record:\n{record}")


class Log:
    """The log of one run, which takes only the records that the chosen tool would print."""

    def __init__(self, flags):
        self.settings = {**DEFAULTS, **flags}
        self.file = open(flags["--log-file"].replace("%%", "%"), "w", buffering=1)
        self.errors = 0
        self.printed = 0
        self.leaks = []

    def line(self, text):
        self.file.write(MARK + text + "\n")

    def add(self, record):
        if owner_of(record) != self.settings["--tool"]:
            return
        if record.startswith(MARK + "Program hit") and self.settings["--report-api-errors"] == "no":
            return
        if record.startswith(MARK + "Leaked"):
            self.leaks.append(record)
        else:
            self.print(record)

    def print(self, record):
        self.errors += 1
        limit = int(self.settings["--print-limit"])
        if limit == 0 or self.printed < limit:
            self.printed += 1
            self.file.write(record + SEPARATOR)

    def close(self, status):
        """Writes what follows the end of a program that used CUDA and ended with this status."""
        is_memcheck = self.settings["--tool"] == "memcheck"
        checks_leaks = is_memcheck and self.settings["--leak-check"] == "full"
        if checks_leaks:
            for leak in self.leaks:
                self.print(leak)
        if status < 0:
            self.line("Error: process didn't terminate successfully")
        if status != 0 and self.settings["--check-exit-code"] == "yes":
            self.line("Target application returned an error")
        if checks_leaks:
            size = sum(int(leak.split()[2]) for leak in self.leaks)
            self.line(f"LEAK SUMMARY: {size} bytes leaked in {len(self.leaks)} allocations")
        self.summarize()

    def summarize(self):
        errors = counted(self.errors, "error")
        if self.settings["--tool"] == "racecheck":
            hazards = counted(self.printed, "hazard")
            self.line(f"RACECHECK SUMMARY: {hazards} displayed ({errors}, 0 warnings)")
            return
        self.line(f"ERROR SUMMARY: {errors}")
        if self.printed < self.errors:
            self.line(
                f"ERROR SUMMARY: {self.errors - self.printed} errors were not printed. "
                "Use --print-limit option to adjust the number of printed errors"
            )


def misbehave(fault, log, program):
    """Acts as a broken sanitizer, and returns its exit code."""
    if fault == "silent":
        return subprocess.call(program)
    log.line("COMPUTE-SANITIZER")
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "hang":
        time.sleep(600)
    # What is left is "blind" and "unsupported", which both run the program and see nothing.
    code = subprocess.call(program)
    if fault == "unsupported":
        log.line("Error: Device not supported. Please refer to the documentation")
        log.errors = log.printed = 1
    log.summarize()
    return code


def new_events(file):
    """Returns the lines since the last call, except for one that is still being written."""
    *lines, unfinished = file.read().split(b"\n")
    file.seek(-len(unfinished), os.SEEK_CUR)
    return [line.decode() for line in lines]


def check(flags, log, program):
    """Runs the program, logs its events as they come, and returns the sanitizer's exit code."""
    log.line("COMPUTE-SANITIZER")
    events = open(log.file.name + ".events", "w+b")
    given = " ".join(f"{name} {value}" for name, value in flags.items())
    environment = dict(os.environ, STAND_IN_EVENTS=events.name, STAND_IN_FLAGS=given)
    progress = open(log.file.name + ".progress", "w")
    environment["STAND_IN_PROGRESS"] = progress.name
    child = subprocess.Popen(program, env=environment)
    used_cuda = False
    is_running = True
    while is_running:
        is_running = child.poll() is None
        for event in new_events(events):
            used_cuda = True
            for record in records_of(event, flags):
                log.add(record)
        progress.truncate(events.tell())
        time.sleep(0.005)
    os.remove(progress.name)

    # The status is minus the number of the signal, if a signal ended the program.
    status = child.returncode
    if not used_cuda:
        if status < 0:
            log.line("Error: process didn't terminate successfully")
        log.line("Error: Target application terminated before first instrumented API call")
        return NOT_CHECKED
    log.close(status)
    if log.errors > 0 and "--error-exitcode" in flags:
        return int(flags["--error-exitcode"])
    return abs(status)


def main():
    if sys.argv[1:] == ["--help"]:
        print(help_text())
        return 0
    flags, program = parse(sys.argv[1:])
    log = Log(flags)
    fault = os.environ.get("STAND_IN_FAULT")
    if fault:
        return misbehave(fault, log, program)
    return check(flags, log, program)


sys.exit(main())
