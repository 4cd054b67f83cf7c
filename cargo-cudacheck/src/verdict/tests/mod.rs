//! Tables of evidence and the verdicts that it earns.

mod coverage;

use super::*;
use crate::model::coverage::Activity;
use crate::model::diagnostic::{Severity, Site};
use crate::model::evidence::{AttemptKind, Exit, Logs, Omission, Outcome, Purpose, Shortage, Stop};
use crate::model::finding::{Finding, Kind};
use crate::model::guard::Allocations;
use crate::model::policy::{ProgramFailures, Waiver};

fn id(name: &str) -> TestId {
    TestId::named(name)
}

fn case(name: &str) -> TestId {
    id("binary").with_case(name)
}

fn plan_of(tests: &[TestId], tools: &[Tool]) -> Plan {
    let mut plan = Plan::default();
    for tool in tools {
        plan.entries.extend(tests.iter().map(|test| Entry {
            test: test.clone(),
            tool: *tool,
        }));
    }
    plan
}

/// An attempt in which all went well.
fn sound(test: &TestId) -> Attempt {
    Attempt {
        subject: test.clone(),
        covers: vec![test.clone()],
        tool: Tool::Memcheck,
        kind: AttemptKind::Test,
        purpose: Purpose::Check,
        activity: Activity::default(),
        stop: None,
        logs: Logs::Whole,
        exit: Some(Exit::Code(0)),
        outcome: Outcome::Passed,
        findings: Vec::new(),
        diagnostics: Vec::new(),
        caveats: Vec::new(),
        shortage: None,
        log: None,
        seconds: 1.0,
        last_output: String::new(),
    }
}

fn gap() -> Diagnostic {
    Diagnostic::error(Code::LogIncomplete, "a part is missing")
}

fn finding(kind: Kind, fingerprint: &str) -> Finding {
    Finding {
        kind,
        fingerprint: fingerprint.to_owned(),
        count: 4,
        ..Finding::default()
    }
}

/// One thing that can go wrong in an attempt.
type Change = fn(&mut Attempt);

const FAILS: Change = |attempt| {
    attempt.exit = Some(Exit::Code(1));
    attempt.outcome = Outcome::Failed("it exited with code 1".to_owned());
};
const CRASHES: Change = |attempt| {
    attempt.exit = Some(Exit::Signal(11));
    attempt.outcome = Outcome::Failed("it was ended by SIGSEGV".to_owned());
};
const TIMES_OUT: Change = |attempt| attempt.stop = Some(Stop::TimedOut { seconds: 5.0 });
const IS_INTERRUPTED: Change = |attempt| attempt.stop = Some(Stop::Interrupted);
const SKIPS_ITSELF: Change = |attempt| attempt.outcome = Outcome::Skipped("no GPU".to_owned());
const LOSES_OUTPUT: Change = |attempt| attempt.outcome = Outcome::Unknown("unread".to_owned());
const USES_NO_CUDA: Change = |attempt| attempt.logs = Logs::NoCudaCall;
const LOG_IS_PARTIAL: Change = |attempt| attempt.logs = Logs::Partial(gap());
const LOG_IS_CUT: Change = |attempt| attempt.logs = Logs::CutShort(gap());
const LOG_IS_WORTHLESS: Change = |attempt| attempt.logs = Logs::Worthless(gap());
const IS_ATTACHED: Change = |attempt| attempt.kind = AttemptKind::Program;
const OVERRUNS: Change = |attempt| {
    attempt
        .findings
        .push(finding(Kind::InvalidWrite, "overrun"))
};
const LEAKS: Change = |attempt| attempt.findings.push(finding(Kind::Leak, "leak"));
const STARVES: Change = |attempt| {
    attempt.shortage = Some(Shortage::Memory);
    attempt.findings.push(Finding {
        api_error: Some(2),
        ..finding(Kind::ApiError, "refused")
    });
};
const FILLS_LOG: Change = |attempt| {
    attempt.shortage = Some(Shortage::PrintLimit { counted: 5000 });
    attempt.logs = Logs::Partial(gap());
};
const UNDER_RACECHECK: Change = |attempt| attempt.tool = Tool::Racecheck;

fn changed(mut attempt: Attempt, changes: &[Change]) -> Attempt {
    for change in changes {
        change(&mut attempt);
    }
    attempt
}

fn judged(plan: &Plan, attempts: Vec<Attempt>, policy: &Policy) -> Judgement {
    let mut evidence = Evidence::default();
    for attempt in attempts {
        evidence.add_attempt(attempt);
    }
    judge(Some(plan), &evidence, policy)
}

/// Judges one test that was attempted once for each list of changes.
fn one_test(attempts: &[&[Change]], policy: &Policy) -> Judgement {
    let attempts: Vec<Attempt> = attempts
        .iter()
        .map(|changes| changed(sound(&id("a")), changes))
        .collect();
    let tools: IndexSet<Tool> = attempts.iter().map(|attempt| attempt.tool).collect();
    judged(
        &plan_of(&[id("a")], &Vec::from_iter(tools)),
        attempts,
        policy,
    )
}

fn statuses(judgement: &Judgement) -> Vec<String> {
    let runs = judgement.results.runs.iter();
    runs.map(|run| format!("{} {}", run.name, run.status))
        .collect()
}

fn has_code(judgement: &Judgement, code: &Code) -> bool {
    judgement
        .results
        .diagnostics
        .iter()
        .any(|diagnostic| diagnostic.code == *code)
}

#[test]
fn one_attempt() {
    let table: [(&[Change], Status, Verdict); 19] = [
        (&[], Status::Clean, Verdict::Clean),
        (&[OVERRUNS], Status::Findings, Verdict::Findings),
        (&[FAILS], Status::Failed, Verdict::Findings),
        (&[TIMES_OUT], Status::Timeout, Verdict::NotChecked),
        (&[TIMES_OUT, OVERRUNS], Status::Findings, Verdict::Findings),
        (&[IS_INTERRUPTED], Status::NotChecked, Verdict::NotChecked),
        (&[SKIPS_ITSELF], Status::Skipped, Verdict::NotChecked),
        (
            &[SKIPS_ITSELF, OVERRUNS],
            Status::Findings,
            Verdict::Findings,
        ),
        (
            &[SKIPS_ITSELF, LOG_IS_CUT],
            Status::NotChecked,
            Verdict::NotChecked,
        ),
        (&[LOSES_OUTPUT], Status::NotChecked, Verdict::NotChecked),
        (&[USES_NO_CUDA], Status::NoCuda, Verdict::NotChecked),
        (&[USES_NO_CUDA, FAILS], Status::Failed, Verdict::Findings),
        (
            &[USES_NO_CUDA, FAILS, IS_ATTACHED],
            Status::NotChecked,
            Verdict::NotChecked,
        ),
        (
            &[USES_NO_CUDA, CRASHES],
            Status::NotChecked,
            Verdict::NotChecked,
        ),
        (&[LOG_IS_PARTIAL], Status::NotChecked, Verdict::NotChecked),
        (&[LOG_IS_CUT], Status::NotChecked, Verdict::NotChecked),
        (&[LOG_IS_CUT, CRASHES], Status::Failed, Verdict::Findings),
        (
            &[LOG_IS_WORTHLESS, FAILS],
            Status::NotChecked,
            Verdict::NotChecked,
        ),
        (&[STARVES, FAILS], Status::Findings, Verdict::Findings),
    ];
    for (row, (changes, status, verdict)) in table.into_iter().enumerate() {
        let judgement = one_test(&[changes], &Policy::default());
        let run = &judgement.results.runs[0];
        assert_eq!(
            (run.status, judgement.verdict),
            (status, verdict),
            "row {row}"
        );
    }
}

#[test]
fn a_repeat_makes_good_only_a_shortage() {
    let table: [(&[Change], &[Change], Status); 10] = [
        (&[STARVES, FAILS], &[], Status::Clean),
        (&[STARVES, LEAKS, FAILS], &[], Status::Clean),
        (&[STARVES, LEAKS, FAILS], &[LEAKS], Status::Findings),
        (&[OVERRUNS, STARVES, FAILS], &[], Status::Findings),
        (&[STARVES, FAILS], &[STARVES, FAILS], Status::Findings),
        (&[FILLS_LOG], &[], Status::Clean),
        (&[FILLS_LOG], &[FILLS_LOG], Status::NotChecked),
        (&[FILLS_LOG, FAILS], &[], Status::Failed),
        (&[TIMES_OUT], &[], Status::Timeout),
        (&[LOG_IS_CUT], &[], Status::NotChecked),
    ];
    for (row, (first, second, status)) in table.into_iter().enumerate() {
        let judgement = one_test(&[first, second], &Policy::default());
        assert_eq!(statuses(&judgement), [format!("a {status}")], "row {row}");
    }
}

#[test]
fn a_repeat_does_not_count_a_finding_twice() {
    let judgement = one_test(&[&[OVERRUNS, STARVES], &[OVERRUNS]], &Policy::default());
    let counts: Vec<u64> = judgement
        .results
        .findings
        .iter()
        .map(|found| found.count)
        .collect();
    assert_eq!(counts, [4]);
}

#[test]
fn each_entry_of_the_plan_needs_its_own_proof() {
    let namesake = TestId {
        namesake: 1,
        ..id("a")
    };
    let plans = [
        plan_of(&[id("a"), id("b")], &[Tool::Memcheck]),
        plan_of(&[id("a"), namesake], &[Tool::Memcheck]),
        plan_of(&[id("a")], &[Tool::Memcheck, Tool::Racecheck]),
    ];
    for plan in plans {
        let judgement = judged(&plan, vec![sound(&id("a"))], &Policy::default());
        assert_eq!(judgement.verdict, Verdict::NotChecked);
        assert_eq!(judgement.results.runs[1].status, Status::NotChecked);
    }
}

#[test]
fn an_empty_plan_is_not_clean_but_an_audit_needs_no_run() {
    let (evidence, policy) = (Evidence::default(), Policy::default());
    assert_eq!(
        judge(Some(&Plan::default()), &evidence, &policy).verdict,
        Verdict::NotChecked
    );
    assert_eq!(judge(None, &evidence, &policy).verdict, Verdict::Clean);
}

#[test]
fn a_skipped_test_is_fine_and_a_prevented_one_is_not() {
    let table = [
        (OmissionKind::Skipped, Verdict::Clean),
        (OmissionKind::Prevented, Verdict::NotChecked),
    ];
    for (kind, verdict) in table {
        let mut evidence = Evidence::default();
        evidence.add_attempt(sound(&id("a")));
        let (covers, tool) = (vec![id("b")], Tool::Memcheck);
        evidence.add_omission(Omission {
            covers,
            tool,
            kind,
            reason: "because".to_owned(),
        });
        let plan = plan_of(&[id("a"), id("b")], &[tool]);
        assert_eq!(
            judge(Some(&plan), &evidence, &Policy::default()).verdict,
            verdict
        );
    }
}

#[test]
fn tests_that_share_a_process() {
    type Row<'a> = (&'a [Change], Option<&'a [Change]>, &'a [&'a str]);
    // Each row has what happens to both tests together, and to `one` alone. `two` is sound alone.
    let table: [Row; 9] = [
        (&[], None, &["clean", "clean"]),
        (&[OVERRUNS], Some(&[OVERRUNS]), &["findings", "clean"]),
        (&[OVERRUNS], Some(&[]), &["clean", "clean", "findings"]),
        (
            &[OVERRUNS],
            None,
            &["not-checked", "not-checked", "findings"],
        ),
        (&[FAILS], Some(&[FAILS]), &["failed", "clean"]),
        (&[FAILS], Some(&[]), &["clean", "clean", "failed"]),
        (&[TIMES_OUT], Some(&[TIMES_OUT]), &["timeout", "clean"]),
        (&[TIMES_OUT], Some(&[]), &["clean", "clean", "timeout"]),
        (
            &[LOG_IS_WORTHLESS],
            Some(&[]),
            &["clean", "clean", "not-checked"],
        ),
    ];
    let tests = [case("one"), case("two")];
    for (row, (together, alone, expected)) in table.into_iter().enumerate() {
        let whole = Attempt {
            covers: tests.to_vec(),
            ..sound(&id("binary"))
        };
        let mut attempts = vec![changed(whole, together)];
        if let Some(changes) = alone {
            attempts.extend([changed(sound(&tests[0]), changes), sound(&tests[1])]);
        }
        let judgement = judged(
            &plan_of(&tests, &[Tool::Memcheck]),
            attempts,
            &Policy::default(),
        );
        let names = ["binary::one", "binary::two", "binary"].into_iter();
        let expected: Vec<String> = names
            .zip(expected)
            .map(|(name, status)| format!("{name} {status}"))
            .collect();
        assert_eq!(statuses(&judgement), expected, "row {row}");
        assert_eq!(judgement.verdict == Verdict::Clean, row == 0, "row {row}");
    }
}

#[test]
fn the_allocations_of_a_shared_process_are_counted_once() {
    let tests = [case("one"), case("two")];
    let mut whole = Attempt {
        covers: tests.to_vec(),
        tool: Tool::Guard,
        ..sound(&id("binary"))
    };
    let counts = Allocations {
        guarded: 4,
        ..Allocations::default()
    };
    whole.activity.allocations = Some(counts.clone());
    let plan = plan_of(&tests, &[Tool::Guard]);
    let judgement = judged(&plan, vec![whole], &Policy::default());
    let runs = judgement.results.runs.into_iter();
    let of_each_run = Vec::from_iter(runs.map(|run| run.allocations));
    assert_eq!(of_each_run, [Some(counts), None]);
}

#[test]
fn under_ctest_only_the_programs_own_failure_is_left_to_ctest() {
    let policy = Policy {
        program_failures: ProgramFailures::LeaveToCtest,
        ..Policy::default()
    };
    let not_started: Change = |attempt| attempt.exit = Some(Exit::Code(127));
    let table: [(&[&[Change]], bool); 8] = [
        (&[&[FAILS]], true),
        (&[&[USES_NO_CUDA]], true),
        (&[&[USES_NO_CUDA, FAILS, IS_ATTACHED]], true),
        (&[&[USES_NO_CUDA, FAILS, not_started]], false),
        (&[&[FAILS, OVERRUNS]], false),
        (&[&[FAILS, LOG_IS_CUT]], false),
        (&[&[], &[UNDER_RACECHECK, TIMES_OUT]], false),
        (&[&[FAILS], &[UNDER_RACECHECK, TIMES_OUT]], false),
    ];
    for (row, (attempts, is_clean)) in table.into_iter().enumerate() {
        assert_eq!(
            one_test(attempts, &policy).verdict == Verdict::Clean,
            is_clean,
            "row {row}"
        );
    }
}

#[test]
fn a_waiver_hides_its_finding_and_nothing_else() {
    let mut policy = Policy {
        unused_waivers: UnusedWaivers::Warn,
        ..Policy::default()
    };
    let waiver = Waiver {
        is_for_one_cause: true,
        reason: "known".to_owned(),
        site: Site::default(),
    };
    policy.waivers.insert("overrun".to_owned(), waiver);

    let waived = one_test(&[&[OVERRUNS]], &policy);
    assert_eq!(waived.verdict, Verdict::Clean);
    assert_eq!(
        waived.results.set_aside[0].reason.as_deref(),
        Some("waived: known")
    );
    assert!(!has_code(&waived, &Code::UnusedWaiver));
    assert!(has_code(&one_test(&[&[]], &policy), &Code::UnusedWaiver));
    assert_eq!(
        one_test(&[&[OVERRUNS, LEAKS]], &policy).verdict,
        Verdict::Findings
    );
    assert_eq!(
        one_test(&[&[OVERRUNS, LOG_IS_PARTIAL]], &policy).verdict,
        Verdict::NotChecked
    );
    policy.strict = true;
    assert_eq!(one_test(&[&[OVERRUNS]], &policy).verdict, Verdict::Findings);
}

#[test]
fn diagnostics() {
    let plain = Policy::default();
    let strict = Policy {
        strict: true,
        ..Policy::default()
    };
    let lenient = Policy {
        accepted_codes: vec![Code::LineInfoUnknown],
        ..strict.clone()
    };
    let later = Code::from("of-a-later-release".to_owned());
    let table = [
        (
            Severity::Error,
            Code::BuildFailed,
            &plain,
            Verdict::BuildFailed,
        ),
        (
            Severity::Error,
            Code::MissingLineInfo,
            &plain,
            Verdict::Findings,
        ),
        (
            Severity::Warning,
            Code::MissingLineInfo,
            &plain,
            Verdict::Clean,
        ),
        (
            Severity::Warning,
            Code::MissingLineInfo,
            &strict,
            Verdict::Findings,
        ),
        (
            Severity::Warning,
            Code::LineInfoUnknown,
            &plain,
            Verdict::NotChecked,
        ),
        (
            Severity::Warning,
            Code::LineInfoUnknown,
            &lenient,
            Verdict::Clean,
        ),
        (Severity::Note, Code::NoGpu, &strict, Verdict::Clean),
        (Severity::Error, later, &plain, Verdict::NotChecked),
    ];
    for (row, (severity, code, policy, verdict)) in table.into_iter().enumerate() {
        let mut evidence = Evidence::default();
        evidence.add_diagnostic(Diagnostic::new(severity, code, "message"));
        assert_eq!(judge(None, &evidence, policy).verdict, verdict, "row {row}");
    }
}

#[test]
fn that_a_fault_ends_the_check_is_said_once_for_all_tests() {
    let dies: Change = |attempt| {
        attempt.logs = Logs::Partial(Diagnostic::error(Code::KernelDied, "a fault ends all work"));
    };
    let tests = [id("a"), id("b")];
    let attempts = tests
        .iter()
        .map(|test| changed(sound(test), &[dies, OVERRUNS]));
    let plan = plan_of(&tests, &[Tool::Memcheck]);
    let judgement = judged(&plan, attempts.collect(), &Policy::default());
    assert_eq!(statuses(&judgement), ["a findings", "b findings"]);
    let said = judgement.results.diagnostics.iter();
    assert_eq!(said.filter(|it| it.code == Code::KernelDied).count(), 1);
}
