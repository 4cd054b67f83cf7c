"""A pytest plugin that runs only the wanted cases, and writes down what becomes of each.

It is loaded with `-p`, so a pytest that a test starts does not get it. It calls no CUDA function.
`src/run/cases/journal.rs` writes its request, and reads its journal.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any, BinaryIO, Iterator

import pytest

SHOWN_LINES = 20
# The phase of the report by which pytest-xdist tells of a worker that crashed.
CRASH = "???"

with open(os.environ["CUDACHECK_PYTEST"], encoding="utf-8") as request_file:
    REQUEST = json.load(request_file)

# It is `None` if the cases are only to be listed.
WANTED = None if REQUEST["cases"] is None else set(REQUEST["cases"])


def open_overseers() -> list[BinaryIO]:
    """Opens the command lines of the sanitizer, our watcher and any launcher, to notice their end.

    They are the ancestors whose arguments name the folder of the journal. The files stay open
    because a test may replace `open`, and because the id of a process is used again.
    """
    folder = os.fsencode(os.path.dirname(REQUEST["journal"]) + "/")
    overseers: list[BinaryIO] = []
    process = os.getppid()
    # The processes of other users may be hidden, and none of those is ours.
    with contextlib.suppress(OSError):
        while process:
            command_line = Path(f"/proc/{process}/cmdline")
            if folder in command_line.read_bytes():
                overseers.append(command_line.open("rb", buffering=0))
            # The state and the parent follow the name, which is in parentheses.
            after_name = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2]
            process = int(after_name.split()[1])
    return overseers


OVERSEERS = open_overseers()


def has_ended(command_line: BinaryIO) -> bool:
    """The command line of a process that has ended is empty, and later cannot be read at all."""
    try:
        command_line.seek(0)
        return not command_line.read()
    except OSError:
        return True


def listed_name(node_id: str) -> str:
    """With `--dist loadgroup`, pytest-xdist adds `@GROUP` to the name that was listed."""
    if WANTED is None or node_id in WANTED:
        return node_id
    return node_id.rsplit("@", 1)[0]


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Iterator[None]:
    """Turns pytest-xdist off where its workers would be of no use."""
    has_one_worker = REQUEST["has_one_worker"] or len(WANTED or ()) <= 1
    if has_one_worker and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
        config.option.dist = "no"
        config.option.tx = []
    yield


def pytest_configure(config: pytest.Config) -> None:
    # The workers of pytest-xdist pass their reports on to the process that started them.
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Journal(), "cudacheck-journal")


def pytest_unconfigure() -> None:
    for command_line in OVERSEERS:
        command_line.close()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if WANTED is None:
        return
    unwanted = [item for item in items if listed_name(item.nodeid) not in WANTED]
    if unwanted:
        items[:] = [item for item in items if listed_name(item.nodeid) in WANTED]
        config.hook.pytest_deselected(items=unwanted)


def reason_for_skip(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"it failed as expected (xfail): {report.wasxfail}".rstrip(": ")
    # The report of a skip holds a file, a line and the reason.
    is_triple = isinstance(report.longrepr, (tuple, list))
    reason = str(report.longrepr[-1] if is_triple else report.longrepr)
    return reason.replace("Skipped: ", "", 1)


def reason_for_failure(report: pytest.TestReport) -> str:
    if report.when == CRASH:
        return "it ended its worker of pytest-xdist"
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else report.longreprtext
    first_line = message.strip().partition("\n")[0]
    subject = f"its {report.when}" if report.when in ("setup", "teardown") else "it"
    return f"{subject} failed with `{first_line}`"


class Journal:
    """Writes one line of JSON for each event, at once, so that a crash loses none."""

    def __init__(self) -> None:
        # A test may replace `open`, or change the current folder.
        self.file = open(REQUEST["journal"], "ab", buffering=0)

    def write(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, **fields}, ensure_ascii=False) + "\n"
        self.file.write(line.encode("utf-8", "replace"))

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if session.config.pluginmanager.has_plugin("dsession"):
            self.write("has-workers")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.write("not-collected", name=report.nodeid)
        elif report.skipped and WANTED is None:
            self.write("listed", case=report.nodeid, skip=reason_for_skip(report))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if WANTED is None:
            for item in session.items:
                self.write("listed", case=item.nodeid)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.write("began", case=listed_name(nodeid))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        fields: dict[str, object] = {"case": listed_name(report.nodeid), "seconds": report.duration}
        if report.failed:
            fields["failure"] = reason_for_failure(report)
            fields["output"] = "\n".join(report.longreprtext.splitlines()[-SHOWN_LINES:])
        # The report of a subtest has a context, and its skip is not that of the case.
        elif report.skipped and not hasattr(report, "context"):
            fields["skip"] = reason_for_skip(report)
        self.write("reported", **fields)
        if report.when == CRASH:
            self.write("lost-worker")
            self.pytest_runtest_logfinish(report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        # A program can outlive its sanitizer, and its defects then leave no record. So this case
        # must stay without an end, and no other may begin.
        if any(map(has_ended, OVERSEERS)):
            pytest.exit("cudacheck: the run is no longer being checked")
        self.write("ended", case=listed_name(nodeid))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        most_failures = session.config.option.maxfail
        has_failed_enough = most_failures and session.testsfailed >= most_failures
        if has_failed_enough or session.shouldstop:
            self.write("gave-up")

    def pytest_unconfigure(self) -> None:
        self.file.close()
