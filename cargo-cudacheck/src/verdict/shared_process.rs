//! What a run of several tests in one process proves about each of them.
//!
//! If that run is clean, so is each test. Otherwise each test needs a run of its own, and whatever
//! none of those runs repeats stays in the report under the name of the program.
//!
//! The evidence about pytest comes already split into its cases. A series that covers no test has
//! what happened outside of them, and is a run only if it has something to tell.

use std::collections::{HashMap, HashSet};

use super::repeats::Series;
use crate::model::plan::TestId;
use crate::model::results::{Results, Run, Status};
use crate::model::tool::Tool;

/// The results of each series, in the same order.
pub fn resolve(all: Vec<Series>) -> Vec<Results> {
    let mut alone: HashMap<(&TestId, Tool), Repeated> = HashMap::new();
    for series in &all {
        if let [test] = series.decisive.covers.as_slice() {
            alone.insert((test, series.decisive.tool), Repeated::by(series));
        }
    }
    let mut results = Vec::new();
    for series in all {
        let attempt = series.decisive;
        if attempt.covers.len() == 1 {
            results.push(series.into_results());
        } else if attempt.covers.is_empty() {
            let cases: Vec<&Repeated> = alone
                .iter()
                .filter(|((test, tool), _)| {
                    test.name == attempt.subject.name && *tool == attempt.tool
                })
                .map(|(_, case)| case)
                .collect();
            results.push(outside_of_cases(series, &cases));
        } else if matches!(
            series.status(),
            Status::Clean | Status::NoCuda | Status::NoKernel
        ) {
            results.push(shared_out(series));
        } else {
            let tests = attempt.covers.iter();
            let singles: Vec<&Repeated> = tests
                .filter_map(|test| alone.get(&(test, attempt.tool)))
                .collect();
            results.push(what_no_test_repeats(series, &singles));
        }
    }
    results
}

/// What the run of a single test showed.
struct Repeated {
    status: Status,
    ending: Status,
    fingerprints: Vec<String>,
}

impl Repeated {
    fn by(series: &Series) -> Self {
        let findings = series.findings.iter().chain(&series.set_aside);
        Self {
            status: series.status(),
            ending: series.ending.status,
            fingerprints: findings
                .map(|finding| finding.fingerprint.clone())
                .collect(),
        }
    }

    /// Whether this test is reason enough for the whole program to have ended in that way.
    fn explains(&self, whole: Status) -> bool {
        match whole {
            Status::Timeout => self.ending == Status::Timeout,
            Status::Failed => {
                matches!(
                    self.status,
                    Status::Failed | Status::Findings | Status::NotChecked
                )
            }
            _ => self.ending == whole || self.status == Status::Findings,
        }
    }
}

/// Gives each test a copy of the program's run, with an even share of its time. Only the first
/// test gets its allocations, since a report adds up those of all runs.
fn shared_out(series: Series) -> Results {
    let tests = &series.decisive.covers;
    let mut whole = series.run();
    let mut allocations = whole.allocations.take();
    let seconds = whole.seconds / tests.len() as f64;
    let runs = tests
        .iter()
        .map(|test| Run {
            name: test.to_string(),
            test: test.clone(),
            seconds,
            allocations: allocations.take(),
            ..whole.clone()
        })
        .collect();
    Results {
        runs,
        ..series.into_results()
    }
}

fn outside_of_cases(mut outside: Series, cases: &[&Repeated]) -> Results {
    // These come from cases that had to run again. One that names no case is not theirs.
    let (of_cases, of_none) = std::mem::take(&mut outside.findings)
        .into_iter()
        .partition(|finding| !finding.cases.is_empty());
    outside.findings = of_cases;
    drop_repeated_findings(&mut outside, cases);
    outside.findings.extend::<Vec<_>>(of_none);

    let is_shown = match outside.status() {
        // A kernel that runs during an import is no check of tests that were all skipped.
        Status::Clean => cases.iter().any(|case| case.status != Status::Skipped),
        status => !status.is_idle(),
    };
    let mut results = outside.into_results();
    if !is_shown {
        results.runs.clear();
    }
    results
}

fn drop_repeated_findings(whole: &mut Series, singles: &[&Repeated]) {
    let repeated: HashSet<&String> = singles
        .iter()
        .flat_map(|single| &single.fingerprints)
        .collect();
    let counted: HashSet<&String> = singles
        .iter()
        .filter(|single| single.status == Status::Findings)
        .flat_map(|single| &single.fingerprints)
        .collect();
    whole
        .findings
        .retain(|finding| !counted.contains(&finding.fingerprint));
    whole
        .set_aside
        .retain(|finding| !repeated.contains(&finding.fingerprint));
}

fn what_no_test_repeats(mut whole: Series, singles: &[&Repeated]) -> Results {
    drop_repeated_findings(&mut whole, singles);
    let is_explained = !whole.ending.is_trouble()
        || singles
            .iter()
            .any(|single| single.explains(whole.ending.status));
    if is_explained && whole.findings.is_empty() {
        return Results {
            diagnostics: whole.diagnostics,
            set_aside: whole.set_aside,
            // The runs of the single tests have counted the launches again.
            kernels: Some(Vec::new()),
            ..Results::default()
        };
    }
    if !singles.is_empty() {
        whole.ending.reason = Some(match &whole.ending.reason {
            Some(reason) => format!("no single test repeats it, but with all together {reason}"),
            None => "no single test repeats it".to_owned(),
        });
    }
    whole.into_results()
}
