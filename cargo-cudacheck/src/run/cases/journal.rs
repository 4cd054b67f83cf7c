//! How we talk to `python/cudacheck_pytest.py`: it is told the cases to run, and keeps a journal.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::evidence::{Exit, Outcome};
use crate::protocol::{side_files, variables};
use crate::run::execution::Execution;
use crate::sys::process::Env;
use crate::sys::{files, text};

/// The arguments that make pytest load the plugin.
pub const PLUGIN: [&str; 2] = ["-p", "cudacheck_pytest"];

/// The exit codes with which pytest says that a case failed, that it gave up with workers still
/// running, and that it had no case to run.
pub const CASE_FAILED: Exit = Exit::Code(1);
pub const INTERRUPTED: Exit = Exit::Code(2);
pub const NO_CASES: Exit = Exit::Code(5);

/// What the plugin is to do.
#[derive(Serialize)]
pub struct Request {
    /// It is `None` if the cases are only to be listed.
    pub cases: Option<Vec<String>>,
    /// pytest-xdist is turned off.
    pub has_one_worker: bool,
    pub journal: PathBuf,
}

impl Request {
    /// Writes it into the folder of an attempt. A launcher takes no variables to other nodes.
    pub fn write(&self, logs: &Path) -> Result<()> {
        files::write(&side_files::pytest_request(logs), serde_json::to_vec(self)?)
    }
}

/// Tells the plugin of the request in this folder, if there is one.
pub fn add_variable(env: &mut Env, logs: &Path) {
    let request = side_files::pytest_request(logs);
    let value = request.exists().then(|| text::lossy(request));
    env.insert(variables::PYTEST_REQUEST.to_owned(), value);
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event {
    Listed { case: String, skip: Option<String> },
    NotCollected { name: String },
    HasWorkers,
    LostWorker,
    Began { case: String },
    Reported(Report),
    Ended { case: String },
    GaveUp,
}

/// What pytest says after the setup, the call or the teardown of a case.
#[derive(Deserialize)]
struct Report {
    case: String,
    seconds: f64,
    failure: Option<String>,
    output: Option<String>,
    skip: Option<String>,
}

#[derive(Default)]
pub struct Journal {
    /// Each case that was listed, and why it is skipped. A file that skips itself is one case.
    pub listed: IndexMap<String, Option<String>>,
    /// The files and classes whose cases pytest could not collect.
    pub not_collected: Vec<String>,
    /// pytest-xdist dealt the cases out to several processes.
    pub has_workers: bool,
    /// One of those crashed.
    pub has_lost_worker: bool,
    /// pytest left cases out because others had failed, as it does with `-x`.
    pub has_given_up: bool,
    /// The cases that began.
    pub cases: HashMap<String, Course>,
}

/// What became of a case that began. A *moment* is the number of a line in the journal.
pub struct Course {
    pub began: usize,
    /// It is `None` if the process ended first.
    pub ended: Option<usize>,
    pub outcome: Outcome,
    /// The end of what pytest says about a failure.
    pub output: String,
    pub seconds: f64,
    /// Under an MPI launcher, each rank runs every case.
    times_begun: usize,
    times_running: usize,
}

impl Journal {
    pub fn of(execution: &Execution) -> Self {
        let mut journal = Self::read(&execution.journal);
        let has_every_rank_succeeded = execution.exit() == Some(Exit::Code(0))
            && execution.processes.iter().all(|rank| rank.exit.is_some());
        if journal.has_running_case() || !has_every_rank_succeeded {
            journal.forget_cases_that_ranks_missed(execution.processes.len());
        }
        journal
    }

    /// The other ranks go on for a while after one has given out, and what they then check says
    /// nothing about that one.
    fn forget_cases_that_ranks_missed(&mut self, ranks: usize) {
        self.cases
            .retain(|_, course| course.ended.is_none() || course.times_begun >= ranks);
    }

    /// Where there is no journal, or a line of it cannot be read, cases are left without an end.
    pub fn read(file: &Path) -> Self {
        Self::parse(&text::read(file).unwrap_or_default())
    }

    fn parse(lines: &str) -> Self {
        let mut journal = Self::default();
        let events = lines.lines().map(serde_json::from_str);
        for (moment, event) in events.map_while(Result::ok).enumerate() {
            journal.add(moment, event);
        }
        journal
    }

    fn add(&mut self, moment: usize, event: Event) {
        match event {
            Event::Listed { case, skip } => _ = self.listed.insert(case, skip),
            Event::NotCollected { name } => self.not_collected.push(name),
            Event::HasWorkers => self.has_workers = true,
            Event::LostWorker => self.has_lost_worker = true,
            Event::GaveUp => self.has_given_up = true,
            Event::Began { case } => {
                let course = self.course(case, moment);
                course.times_begun += 1;
                course.times_running += 1;
                course.ended = None;
            }
            Event::Reported(report) => self.course(report.case.clone(), moment).add(report),
            Event::Ended { case } => {
                let course = self.course(case, moment);
                course.times_running = course.times_running.saturating_sub(1);
                if course.times_running == 0 {
                    course.ended = Some(moment);
                }
            }
        }
    }

    fn course(&mut self, case: String, moment: usize) -> &mut Course {
        self.cases.entry(case).or_insert(Course {
            began: moment,
            ended: None,
            outcome: Outcome::Passed,
            output: String::new(),
            seconds: 0.0,
            times_begun: 0,
            times_running: 0,
        })
    }

    pub fn has_running_case(&self) -> bool {
        self.cases.values().any(|course| course.ended.is_none())
    }

    pub fn has_failure(&self) -> bool {
        let mut courses = self.cases.values();
        courses.any(|course| matches!(course.outcome, Outcome::Failed(_)))
    }
}

impl Course {
    /// The first failure decides.
    fn add(&mut self, report: Report) {
        self.seconds += report.seconds;
        if matches!(self.outcome, Outcome::Failed(_)) {
            return;
        }
        if let Some(reason) = report.failure {
            self.outcome = Outcome::Failed(reason);
            self.output = report.output.unwrap_or_default();
        } else if let Some(reason) = report.skip {
            self.outcome = Outcome::Skipped(reason);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_has_ended_only_once_every_rank_says_so() {
        let journal = Journal::parse(
            r#"{"event": "began", "case": "a"}
               {"event": "began", "case": "a"}
               {"event": "reported", "case": "a", "seconds": 1, "failure": "assert 0"}
               {"event": "reported", "case": "a", "seconds": 2, "skip": "no GPU"}
               {"event": "ended", "case": "a"}
               {"event": "ended", "case": "a"}
               {"event": "began", "case": "b"}
               {"event": "began", "case": "b"}
               {"event": "ended", "case": "b"}
               {"event": "ended", "ca"#,
        );
        let (first, second) = (&journal.cases["a"], &journal.cases["b"]);
        assert_eq!(first.outcome, Outcome::Failed("assert 0".to_owned()));
        assert_eq!((first.ended, first.seconds), (Some(5), 3.0));
        assert_eq!((second.began, second.ended), (6, None));
    }

    #[test]
    fn a_case_that_ended_without_one_of_the_ranks_has_not_run() {
        let mut journal = Journal::parse(
            r#"{"event": "began", "case": "on both"}
               {"event": "ended", "case": "on both"}
               {"event": "began", "case": "on one"}
               {"event": "ended", "case": "on one"}
               {"event": "began", "case": "on both"}
               {"event": "ended", "case": "on both"}
               {"event": "began", "case": "running"}"#,
        );
        journal.forget_cases_that_ranks_missed(2);
        let mut kept = Vec::from_iter(journal.cases.keys());
        kept.sort();
        assert_eq!(kept, ["on both", "running"]);
    }
}
