//! Splits the evidence about one start of pytest into an attempt at each case that it settled.
//!
//! One more attempt, the *remainder*, covers no test. It takes all that belongs to no such case:
//! what happened while modules were imported or at the exit, and the findings of cases that must
//! run again.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::alone;
use super::fate::{Facts, Fate, Progress, Suspicion};
use super::journal::{CASE_FAILED, Course, INTERRUPTED, NO_CASES};
use super::observations::Start;
use crate::model::coverage::{self, Activity, Kernel, Launches};
use crate::model::diagnostic::Code;
use crate::model::evidence::{Attempt, Logs, Outcome, Shortage};
use crate::model::finding::Finding;
use crate::run::activity;
use crate::run::execution::Process;
use crate::run::guard::soundness;
use crate::sys::text;
use crate::trace::Trace;

/// The attempts at the cases that are settled, by the name of each.
pub type Shares<'a> = IndexMap<&'a str, Attempt>;

/// What one start has made of the cases of its job.
#[derive(Default)]
pub struct Split<'a> {
    pub shares: Shares<'a>,
    /// The cases that have to run again in one process, and those that need one each.
    pub together: Vec<&'a str>,
    pub alone: Vec<&'a str>,
    /// One of the shares has taken what went wrong with the process.
    pub is_blamed_on_case: bool,
    /// Only a process without workers can tell whose records are whose.
    pub needs_one_worker: bool,
}

impl<'a> Start<'a> {
    /// The shares are as yet without findings and launches.
    pub fn split(&self) -> Split<'a> {
        let all_facts = self.facts();
        let idle = if activity::shows_all_launches(self.execution) {
            Launches::NoneMade
        } else {
            Launches::Unknown
        };
        let mut split = Split::default();
        for case in self.job.cases.iter().map(String::as_str) {
            let facts = all_facts[case];
            match (facts.fate(), self.journal.cases.get(case)) {
                (Fate::AgainAlone, _) => split.alone.push(case),
                (Fate::Again, _) | (_, None) => {
                    split.together.push(case);
                    split.needs_one_worker |= facts.is_in_doubt && self.journal.has_workers;
                }
                (fate @ (Fate::Settled | Fate::Blamed), Some(course)) => {
                    split.is_blamed_on_case |= fate == Fate::Blamed;
                    split
                        .shares
                        .insert(case, self.share(case, course, facts, idle));
                }
            }
        }
        // If the time ran out and nothing is settled, the same would happen again.
        if self.whole.stop.is_some() && split.shares.is_empty() && self.job.cases.len() > 1 {
            let is_running = |case: &mut &str| all_facts[*case].progress == Progress::Running;
            split
                .alone
                .extend(split.together.extract_if(.., is_running));
        }
        // The guard counts the allocations of a whole process, and a report adds up all runs.
        if let Some(first) = split.shares.values_mut().next() {
            first.activity.allocations = self.whole.activity.allocations.clone();
        }
        split
    }

    /// `idle` is what can be said of a case for which the traces show no launch.
    fn share(&self, case: &str, course: &Course, facts: Facts, idle: Launches) -> Attempt {
        let whole = self.whole;
        let subject = self.job.id.with_case(case);
        let mut share = Attempt {
            covers: vec![subject.clone()],
            subject,
            tool: whole.tool,
            kind: whole.kind,
            purpose: whole.purpose,
            stop: None,
            logs: without_gap(&whole.logs),
            exit: None,
            outcome: course.outcome.clone(),
            activity: Activity {
                launches: idle,
                kernels: whole.activity.kernels.as_ref().map(|_| Vec::new()),
                has_lost_context: whole.activity.has_lost_context
                    && facts.suspicion != Suspicion::None,
                ..Activity::default()
            },
            findings: Vec::new(),
            diagnostics: Vec::new(),
            caveats: whole.caveats.clone(),
            shortage: self.shortage_of(course, facts),
            log: whole.log.clone(),
            seconds: course.seconds,
            last_output: course.output.clone(),
        };
        if facts.fate() == Fate::Blamed {
            share.logs = whole.logs.clone();
            if let Logs::Partial(gap) = &mut share.logs
                && gap.code == Code::KernelDied
            {
                gap.message = "a fault ends all work on the GPU, so the rest of its case was not \
                               checked"
                    .to_owned();
            }
            share.activity.flooding = whole.activity.flooding.clone();
        }
        if course.ended.is_none() {
            let mut processes = self.execution.processes.iter();
            let has_exited = processes.any(Process::has_exited_under_check);
            let exit = whole.exit.as_ref().filter(|_| has_exited);
            share.stop = whole.stop;
            // With an exit and no CUDA call, it would be taken for a program that could not start.
            if !matches!(share.logs, Logs::NoCudaCall) {
                share.exit = exit.cloned();
            }
            share.activity.in_flight = whole.activity.in_flight.clone();
            share.last_output = whole.last_output.clone();
            share.outcome = match exit {
                Some(exit) => {
                    Outcome::Failed(format!("it ended pytest, which {}", exit.describe()))
                }
                None => Outcome::Unknown("the check ended before the case did".to_owned()),
            };
        }
        share
    }

    /// What the process ran short of, if that can be why the case went wrong.
    fn shortage_of(&self, course: &Course, facts: Facts) -> Option<Shortage> {
        let has_failed = matches!(course.outcome, Outcome::Failed(_));
        match self.whole.shortage {
            shortage if facts.fate() == Fate::Blamed => shortage,
            Some(Shortage::Memory) if has_failed || facts.has_finding => Some(Shortage::Memory),
            // The fault of another case may have kept the guard from thinking of this.
            _ if has_failed && soundness::counts(self.execution).any(|it| it.less_aligned > 0) => {
                Some(Shortage::Alignment)
            }
            _ => None,
        }
    }

    /// Hands the findings and launches to the shares, and gives the attempt with all that is left.
    /// That keeps whatever went wrong with the process, unless a case has taken it, or the cases
    /// that it hit run again.
    pub fn remainder(&self, split: &mut Split, is_rest_repeated: bool) -> Attempt {
        let mut remainder = Attempt {
            subject: self.job.id.clone(),
            covers: Vec::new(),
            findings: Vec::new(),
            ..self.whole.clone()
        };
        remainder.activity.launches = Launches::NoneMade;
        for kernel in remainder.activity.kernels.iter_mut().flatten() {
            kernel.launches = 0;
            kernel.runs.clear();
        }
        if !split.shares.is_empty() {
            remainder.activity.allocations = None;
        }
        if split.is_blamed_on_case || (is_rest_repeated && !self.is_gap_outside_of_cases()) {
            remainder.logs = without_gap(&remainder.logs);
        }
        if is_rest_repeated && !split.is_blamed_on_case {
            // The case of that kernel has not had all of its time yet.
            let diagnostics = &mut remainder.diagnostics;
            diagnostics.retain(|said| said.code != Code::KernelSpins);
        }

        let is_stop_among_cases = remainder.stop.is_some() && self.has_ended_among_cases();
        if is_stop_among_cases {
            remainder.stop = None;
        }
        if !self.journal.not_collected.is_empty() {
            let names = text::listed(&self.journal.not_collected, 3);
            remainder.outcome = Outcome::Failed(format!("it could not collect {names}"));
        } else if is_stop_among_cases || self.is_exit_about_cases() {
            remainder.outcome = Outcome::Passed;
        }
        self.share_out_findings(&mut split.shares, &mut remainder);
        self.share_out_launches(&mut split.shares, &mut remainder);
        remainder
    }

    /// Whether the log is whole, and a trace shows that a kernel of no case was not checked.
    fn is_gap_outside_of_cases(&self) -> bool {
        matches!(self.whole.logs, Logs::CutShort(_))
            && self.execution.logs().gap().is_none()
            && self.suspects().is_empty()
    }

    /// Whether the process ended after its first case began, and before its last one ended.
    fn has_ended_among_cases(&self) -> bool {
        let begun = self.journal.cases.len();
        self.journal.has_running_case() || (1..self.job.cases.len()).contains(&begun)
    }

    fn is_exit_about_cases(&self) -> bool {
        match self.whole.exit {
            _ if self.journal.has_running_case() => true,
            Some(CASE_FAILED) => self.journal.has_failure(),
            Some(INTERRUPTED) => self.journal.has_given_up,
            Some(NO_CASES) => true,
            _ => false,
        }
    }

    /// The records of a finding are counted once, with the first attempt that gets it.
    fn share_out_findings(&self, shares: &mut Shares, remainder: &mut Attempt) {
        for finding in &self.whole.findings {
            let mut copy = finding.clone();
            copy.cases.clear();
            let is_of_only_case = self.job.cases.len() == 1 && !self.shows_cases();
            let names = if is_of_only_case {
                &self.job.cases
            } else {
                &finding.cases
            };
            for name in names {
                let case = self.names.listed(name).unwrap_or(name);
                let Some(share) = shares.get_mut(case) else {
                    copy.cases.push(case.to_owned());
                    continue;
                };
                let job = self.job.for_case(case);
                share.findings.push(Finding {
                    cases: vec![case.to_owned()],
                    runs: vec![share.subject.to_string()],
                    reproduce: alone::command(&job, None, share.tool, self.observer.options),
                    ..copy.clone()
                });
                (copy.count, copy.hazards) = (0, 0);
            }
            if names.is_empty() || !copy.cases.is_empty() {
                copy.runs = vec![remainder.subject.to_string()];
                remainder.findings.push(copy);
            }
        }
    }

    /// The launches of a case that is not settled count for nobody.
    fn share_out_launches(&self, shares: &mut Shares, remainder: &mut Attempt) {
        for trace in self.execution.traces() {
            let mut outside: HashMap<Option<usize>, u64> = HashMap::new();
            for site in trace.launched() {
                *outside.entry(site.kernel).or_default() += site.launches;
            }
            for span in &trace.spans {
                let Some(case) = self.names.of_case(span.case.as_ref()) else {
                    continue;
                };
                for (kernel, launches) in &span.launches {
                    let left = outside.entry(*kernel).or_default();
                    *left = left.saturating_sub(*launches);
                    if let Some(share) = shares.get_mut(case) {
                        self.add_launches(share, trace, *kernel, *launches);
                    }
                }
            }
            for (kernel, launches) in outside {
                self.add_launches(remainder, trace, kernel, launches);
            }
        }
        for attempt in shares.values_mut().chain([remainder]) {
            let kernels = &mut attempt.activity.kernels;
            *kernels = kernels.take().map(coverage::merge_kernels);
        }
    }

    fn add_launches(
        &self,
        attempt: &mut Attempt,
        trace: &Trace,
        kernel: Option<usize>,
        count: u64,
    ) {
        let (observer, kernel) = (self.observer, trace.kernel(kernel));
        let filter = observer.filter_for(attempt.tool);
        if count == 0 || kernel.is_some_and(|it| !filter.lets_through(&it.name)) {
            return;
        }
        attempt.activity.launches = self.whole.activity.launches;
        let own = kernel.and_then(|it| observer.catalog.own(trace, it, &observer.sources));
        if let (Some(kernels), Some(own)) = (&mut attempt.activity.kernels, own) {
            kernels.push(Kernel {
                launches: count,
                runs: vec![attempt.subject.to_string()],
                ..own
            });
        }
    }

    /// For a start that only looked past a flood, and so has nothing but findings to give. Those
    /// without a case go to the first one.
    pub fn supplements(&self) -> Vec<Attempt> {
        let mut supplements: Shares = IndexMap::new();
        for case in &self.job.cases {
            let subject = self.job.id.with_case(case);
            let supplement = Attempt {
                covers: vec![subject.clone()],
                subject,
                findings: Vec::new(),
                ..self.whole.clone()
            };
            supplements.insert(case, supplement);
        }
        let mut remainder = supplements[0].clone();
        self.share_out_findings(&mut supplements, &mut remainder);
        supplements.into_values().chain([remainder]).collect()
    }
}

fn without_gap(logs: &Logs) -> Logs {
    match logs {
        Logs::NoCudaCall => Logs::NoCudaCall,
        _ => Logs::Whole,
    }
}
