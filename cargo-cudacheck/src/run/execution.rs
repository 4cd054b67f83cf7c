//! What one launch left behind: for each process a log, an exit status, and what the hook wrote.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{blind_spots, guard};
use crate::log::{self, Assertion, Log, Record, Session, symbolize};
use crate::machine::cures;
use crate::model::case::Case;
use crate::model::diagnostic::{Code, Diagnostic};
use crate::model::evidence::{Exit, Logs};
use crate::model::finding::Finding;
use crate::model::tool::Tool;
use crate::protocol::side_files::{self, ProcessFiles};
use crate::sys::process::End;
use crate::sys::text;
use crate::trace::{self, Trace};

/// How many of a program's last lines a report shows.
const SHOWN_LINES: usize = 20;

/// How many processes were to get a sanitizer of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ranks {
    NoLauncher,
    /// The ranks themselves may tell of more.
    AtLeast(u32),
}

pub struct Execution {
    pub tool: Tool,
    pub end: End,
    pub duration: Duration,
    pub processes: Vec<Process>,
    /// The file with the program's output, if that was captured.
    pub output: PathBuf,
    /// The file with the journal of our plugin, if the program is pytest.
    pub journal: PathBuf,
    ranks: Ranks,
    missing_ranks: Vec<u32>,
}

/// One sanitizer, with the program under it and all that the program started.
pub struct Process {
    /// It is `None` where there is only one process.
    pub rank: Option<u32>,
    pub files: ProcessFiles,
    pub log: Log,
    /// It is `None` if the watcher did not live to see the program end.
    pub exit: Option<Exit>,
    /// The hook wrote a line for each loaded library, and for each of the sanitizer's variables.
    pub hook_notes: String,
    /// One for each of the program's processes that called the driver.
    pub traces: Vec<Trace>,
    /// One of the traces cannot be read, so none is kept.
    pub has_lost_traces: bool,
    tool: Tool,
}

impl Process {
    /// A file that cannot be read leaves its field empty, and nothing empty counts as proof.
    fn read(rank: Option<u32>, files: ProcessFiles, tool: Tool) -> Self {
        let traces = trace::read_folder(&files.traces());
        let has_lost_traces = traces.is_err();
        let traces = traces.unwrap_or_default();
        // The records of one test case are kept apart from those of the next.
        let spans = traces.iter().flat_map(|trace| &trace.spans);
        let starts = Vec::from_iter(BTreeSet::from_iter(spans.map(|span| span.log_size)));
        let mut log = File::open(files.log())
            .and_then(|file| log::read_in_parts(file, &starts))
            .unwrap_or_default();
        symbolize::expand_inlined(&mut log, traces.iter().flat_map(|trace| &trace.objects));
        Self {
            rank,
            log,
            exit: text::read_json(&files.exit()).ok(),
            hook_notes: text::read(&files.hook_notes()).unwrap_or_default(),
            traces,
            has_lost_traces,
            tool,
            files,
        }
    }

    /// Whether the traces show all that the program launched.
    pub fn is_traced(&self) -> bool {
        if self.traces.is_empty() {
            let has_witness = self.tool == Tool::Guard || !self.log.sessions.is_empty();
            return has_witness && self.made_no_cuda_call();
        }
        self.traces.iter().all(|trace| !trace.gaps.records)
    }

    /// The first record of each group in its log.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        let groups = self.log.sessions.iter().flat_map(|it| &it.groups);
        groups.map(|group| &group.record)
    }

    pub fn made_no_cuda_call(&self) -> bool {
        if self.tool == Tool::Guard {
            return self.traces.is_empty() && !self.has_lost_traces && !self.hook_notes.is_empty();
        }
        self.log.sessions.iter().all(Session::made_no_cuda_call)
    }

    /// Whether its exit came while the tool was still checking. A program can outlive its sanitizer.
    pub fn has_exited_under_check(&self) -> bool {
        let saw_exit = |session: &Session| session.has_summary() || session.made_no_cuda_call();
        self.exit.is_some() && self.log.sessions.iter().all(saw_exit)
    }

    /// Why its log is no proof that everything was checked.
    fn gap(&self) -> Option<Diagnostic> {
        let mut with_cuda = self
            .log
            .sessions
            .iter()
            .filter(|session| !session.made_no_cuda_call());
        if let Some(obstacle) = with_cuda.find_map(Session::obstacle) {
            return Some(obstacle);
        }
        let (message, help) = if self.log.sessions.is_empty() {
            let flags = "if its output says that it lacks a flag that you passed, or that one is \
                         abbreviated, correct `--sanitizer-arg`";
            let help = format!("{flags}. Otherwise, {}", cures::INSTALL_SANITIZER);
            ("the sanitizer wrote no log", help)
        } else if self.exit.is_none() {
            let help = cures::INSTALL_SANITIZER.to_owned();
            ("the sanitizer did not run the program to its end", help)
        } else {
            return None;
        };
        Some(Diagnostic::error(Code::SanitizerIncomplete, message).help(help))
    }
}

impl Execution {
    pub fn read(logs: &Path, tool: Tool, ranks: Ranks, end: End, duration: Duration) -> Self {
        let (processes, missing_ranks) = match ranks {
            Ranks::NoLauncher => (
                vec![Process::read(
                    None,
                    ProcessFiles::of_only_process(logs),
                    tool,
                )],
                Vec::new(),
            ),
            Ranks::AtLeast(asked) => read_ranks(logs, asked, tool),
        };
        let output = side_files::test_output(logs);
        Self {
            tool,
            end,
            duration,
            processes,
            output,
            journal: side_files::pytest_journal(logs),
            ranks,
            missing_ranks,
        }
    }

    /// The files that hold what the program printed.
    pub fn outputs(&self) -> impl Iterator<Item = PathBuf> {
        let copies = self.processes.iter().map(|process| process.files.errors());
        copies
            .chain([self.output.clone()])
            .filter(|file| file.exists())
    }

    pub fn last_output(&self) -> String {
        let mut tails = self.outputs().map(|file| text::tail(&file, SHOWN_LINES));
        tails.find(|tail| !tail.is_empty()).unwrap_or_default()
    }

    /// The line and the condition of a failed assert are only in what the program printed.
    pub fn printed_assertions(&self) -> Vec<Assertion> {
        let outputs = self.outputs();
        let printed = outputs.filter_map(|output| File::open(output).and_then(log::read).ok());
        printed.flat_map(|printed| printed.assertions).collect()
    }

    /// The sanitizer's log of the process. Under guard there is only what the program printed.
    pub fn log_of(&self, process: &Process) -> PathBuf {
        if self.tool != Tool::Guard {
            process.files.log()
        } else if self.output.exists() {
            self.output.clone()
        } else {
            process.files.errors()
        }
    }

    /// A sanitizer that refuses its flags writes no log, and says why among the program's output.
    fn refusal(&self) -> Option<Diagnostic> {
        self.outputs()
            .find_map(|output| File::open(output).and_then(log::read).ok()?.refusal())
    }

    pub fn has_loaded(&self, part_of_path: &str) -> bool {
        self.processes
            .iter()
            .any(|process| process.hook_notes.contains(part_of_path))
    }

    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        self.processes.iter().flat_map(|process| &process.traces)
    }

    /// The first test case that a finding names.
    pub fn first_case_of(&self, finding: &Finding) -> Option<&Case> {
        let name = finding.cases.first()?;
        let spans = self.traces().flat_map(|trace| &trace.spans);
        let mut cases = spans.filter_map(|span| span.case.as_ref());
        cases.find(|case| case.name == *name)
    }

    pub fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.processes
            .iter()
            .flat_map(|process| &process.log.sessions)
    }

    /// How the command ended: as its first process that did not succeed, or else as its launcher.
    pub fn exit(&self) -> Option<Exit> {
        let mut exits: Vec<Exit> = self
            .processes
            .iter()
            .filter_map(|process| process.exit.clone())
            .collect();
        if exits.is_empty() {
            return None;
        }
        if let (Ranks::AtLeast(_), End::Exited(status)) = (self.ranks, &self.end) {
            exits.extend(status.code().map(Exit::Code));
        }
        let success = Exit::Code(0);
        Some(
            exits
                .into_iter()
                .find(|exit| *exit != success)
                .unwrap_or(success),
        )
    }

    pub fn has_all_ranks(&self) -> bool {
        self.missing_ranks.is_empty()
    }

    /// How much the sanitizer's logs prove.
    pub fn logs(&self) -> Logs {
        if !self.has_all_ranks() {
            let message = format!("rank {} left no log", text::listed(&self.missing_ranks, 16));
            let help = "the launcher must start every rank, and all nodes must see this program, \
                        the sanitizer and the work directory";
            let gap = Diagnostic::error(Code::LogIncomplete, message).help(help);
            return Logs::Worthless(gap.output(self.last_output()));
        }
        if self.tool == Tool::Guard {
            return guard::soundness::logs(self);
        }
        if let Some(gap) = self.processes.iter().find_map(Process::gap) {
            return match gap.code {
                Code::LogIncomplete if self.sessions().all(Session::has_summary) => {
                    Logs::Partial(gap)
                }
                Code::LogIncomplete => Logs::CutShort(gap),
                Code::SanitizerIncomplete => {
                    let refusal = self.refusal();
                    Logs::Worthless(refusal.unwrap_or_else(|| gap.output(self.last_output())))
                }
                _ => Logs::Worthless(gap),
            };
        }
        if let Some(switch) = blind_spots::switched_off(self) {
            return Logs::Worthless(switch);
        }
        if self.processes.iter().all(Process::made_no_cuda_call) {
            Logs::NoCudaCall
        } else {
            Logs::Whole
        }
    }
}

/// The ranks that left a log, and the numbers of those that should have and did not.
fn read_ranks(logs: &Path, asked: u32, tool: Tool) -> (Vec<Process>, Vec<u32>) {
    let mut expected = asked;
    let mut present = BTreeSet::new();
    for rank in side_files::claimed_ranks(logs) {
        let files = ProcessFiles::of_rank(logs, rank);
        let told: u32 = text::read_json(&files.claim()).unwrap_or(0);
        expected = expected.max(told).max(rank.saturating_add(1));
        // Without the sanitizer, a rank leaves no log.
        if files.log().exists() || files.exit().exists() || tool == Tool::Guard {
            present.insert(rank);
        }
    }
    let processes = present
        .iter()
        .map(|rank| {
            let shown = if expected > 1 { Some(*rank) } else { None };
            Process::read(shown, ProcessFiles::of_rank(logs, *rank), tool)
        })
        .collect();
    (
        processes,
        (0..expected)
            .filter(|rank| !present.contains(rank))
            .collect(),
    )
}
