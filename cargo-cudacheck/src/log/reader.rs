//! Reads a whole log, which may hold several runs of the sanitizer, one after another or mixed
//! line by line. It needs constant memory, because repeats of a record are counted and not kept.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::lines::{self, Ending, Line};
use super::printed::{self, Assertion, Printed, Refusal};
use super::session::Session;
use super::stream::{Budget, Stream};
use crate::model::diagnostic::Diagnostic;
use crate::model::finding::Kind;

#[derive(Default)]
pub struct Log {
    /// One session for each run of the sanitizer, and one for the errors that were printed outside
    /// of any.
    pub sessions: Vec<Session>,
    /// The different asserts that failed in kernels, in the order in which they were printed.
    pub assertions: Vec<Assertion>,
}

impl Log {
    /// Why the sanitizer refused its command line, if it did.
    pub fn refusal(&self) -> Option<Diagnostic> {
        let mut sessions = self.sessions.iter();
        sessions.find_map(|session| session.refusal.clone())
    }
}

pub fn read(input: impl Read) -> io::Result<Log> {
    read_in_parts(input, &[])
}

/// The same, but records are grouped only within one part of the log. `starts` has the position in
/// bytes of each part, in rising order.
pub fn read_in_parts(input: impl Read, starts: &[u64]) -> io::Result<Log> {
    let mut reader = Reader::default();
    lines::for_each(input, |line| match line {
        Line::Program(text) => reader.add_program_line(text),
        Line::Sanitizer {
            tag,
            text,
            ending,
            position,
        } => {
            let begun = &starts[..starts.partition_point(|start| *start <= position)];
            let part = begun.last().copied().unwrap_or(0);
            reader.add_sanitizer_line(tag, text, ending, part);
        }
    })?;
    Ok(reader.finish())
}

#[derive(Default)]
struct Reader {
    log: Log,
    /// The session that is still open for the lines without a tag. It is not in the map, since with
    /// AVX-512, `memcmp` takes longer to compare two empty slices than we take to read a line.
    untagged: Option<Stream>,
    /// The session that is still open for each tag.
    tagged: BTreeMap<Vec<u8>, Stream>,
    budget: Budget,
    /// What was printed under a tag that had no run of the sanitizer.
    outside: Printed,
    refusal: Refusal,
}

impl Reader {
    fn add_program_line(&mut self, text: &[u8]) {
        if !printed::is_worth_reading(text) {
            return;
        }
        let (tag, rest) = lines::split_tag(text);
        let line = String::from_utf8_lossy(rest);
        self.refusal.add_line(&line);
        let stream = if tag.is_empty() {
            self.untagged.as_mut()
        } else {
            self.tagged.get_mut(&tag)
        };
        match stream {
            Some(stream) => stream.printed().add_line(&line),
            None => self.outside.add_line(&line),
        }
    }

    fn add_sanitizer_line(&mut self, tag: &[u8], text: &[u8], ending: Ending, part: u64) {
        // `entry` alone would copy the tag for every line.
        let stream = if tag.is_empty() {
            self.untagged.get_or_insert_default()
        } else if let Some(stream) = self.tagged.get_mut(tag) {
            stream
        } else {
            self.tagged.entry(tag.to_vec()).or_default()
        };
        stream.part_of_log = part;
        if let Some(ended) = stream.add_line(text, ending, &mut self.budget) {
            self.add_session(ended, tag);
        }
    }

    fn add_session(&mut self, mut session: Session, tag: &[u8]) {
        if session.lacks_sanitizer() && session.printed.is_empty() {
            return;
        }
        let tag = String::from_utf8_lossy(tag);
        let tag = tag.trim_end_matches(':');
        let last = tag.rsplit(':').next().unwrap_or_default();
        session.rank = last
            .strip_prefix(lines::RANK)
            .and_then(|rank| rank.parse().ok());
        session.tag = tag.replace(lines::RANK, "");
        self.log.sessions.push(session);
    }

    fn finish(mut self) -> Log {
        let untagged = self.untagged.take().map(|stream| (Vec::new(), stream));
        for (tag, stream) in untagged.into_iter().chain(std::mem::take(&mut self.tagged)) {
            let session = stream.finish(&mut self.budget);
            self.add_session(session, &tag);
        }
        let Self {
            mut log,
            outside,
            refusal,
            ..
        } = self;
        take_bare_numbers_for_ranks(&mut log.sessions);
        let all_printed = log.sessions.iter().map(|session| &session.printed);
        for failed in [&outside]
            .into_iter()
            .chain(all_printed)
            .flat_map(|printed| &printed.asserts)
        {
            if !log.assertions.contains(&failed.assertion) {
                log.assertions.push(failed.assertion.clone());
            }
        }
        log.sessions
            .extend(session_outside(&log.sessions, outside, refusal));
        log
    }
}

/// CTest and Slurm both put `N:` before a line, but only Slurm counts from 0.
fn take_bare_numbers_for_ranks(sessions: &mut [Session]) {
    let number = |session: &Session| session.tag.rsplit(':').next()?.parse::<u32>().ok();
    if sessions.iter().any(|session| number(session) == Some(0)) {
        for session in sessions {
            session.rank = number(session);
        }
    }
}

/// A session for what was printed outside of all `sessions`, and for which none of them accounts.
fn session_outside(
    sessions: &[Session],
    mut printed: Printed,
    refusal: Refusal,
) -> Option<Session> {
    printed.complaints.retain(|complaint| {
        let mut sessions = sessions.iter();
        !sessions.any(|session| session.accounts_for(complaint.subject))
    });
    if sessions
        .iter()
        .any(|session| session.has_record_of(Kind::Assert))
    {
        printed.asserts.clear();
    }
    let mut session = Session::default();
    if refusal.is_certain || (sessions.is_empty() && printed.is_empty()) {
        session.refusal = refusal.into_reason();
    }
    if printed.is_empty() && session.refusal.is_none() {
        return None;
    }
    session.printed = printed;
    Some(session)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::samples::log;

    #[test]
    fn a_banner_starts_a_session_only_if_the_last_one_has_ended() {
        let banner = "COMPUTE-SANITIZER\n";
        let summary = "ERROR SUMMARY: 0 errors\n";
        let one_after_another = log(&[banner, summary, banner, summary].concat());
        assert_eq!(one_after_another.sessions.len(), 2);

        let side_by_side = log(&[banner, banner, summary, summary].concat());
        assert_eq!(side_by_side.sessions.len(), 1);
        assert!(side_by_side.sessions[0].has_summary());

        let one_was_killed = log(&[banner, banner, summary].concat());
        assert!(!one_was_killed.sessions[0].has_summary());
    }

    #[test]
    fn each_tag_has_a_session_of_its_own() {
        let text = "1: ========= COMPUTE-SANITIZER\n2: ========= COMPUTE-SANITIZER\n\
                    2: ========= ERROR SUMMARY: 0 errors\n";
        let sessions = read(text.as_bytes()).unwrap().sessions;
        let ends: Vec<_> = sessions
            .iter()
            .map(|session| (session.tag.as_str(), session.has_summary()))
            .collect();
        assert_eq!(ends, [("1", false), ("2", true)]);
    }

    #[test]
    fn an_assert_that_many_threads_print_is_kept_once() {
        let text: String = (0..5)
            .map(|id| format!("k.cu:3: k: block: [0], thread: [{id}] Assertion `x` failed.\n"))
            .collect();
        let log = read(text.as_bytes()).unwrap();
        assert_eq!(log.assertions.len(), 1);
        assert_eq!(log.sessions[0].printed.asserts[0].count, 5);
    }

    #[test]
    fn a_tag_is_a_rank_only_if_it_cannot_be_ctests() {
        let cases = [
            (["0: ", "1: "], [Some(0), Some(1)]),
            (["4: [2] ", "4: [1,3]<stdout>:"], [Some(2), Some(3)]),
            (["1: ", "2: "], [None, None]),
        ];
        for (prefixes, wanted) in cases {
            let text = prefixes.map(|prefix| format!("{prefix}========= COMPUTE-SANITIZER\n"));
            let sessions = read(text.concat().as_bytes()).unwrap().sessions;
            assert_eq!([sessions[0].rank, sessions[1].rank], wanted);
        }
    }

    #[test]
    fn a_printed_error_counts_against_the_run_that_printed_it() {
        let text = "1: ========= COMPUTE-SANITIZER\n2: ========= COMPUTE-SANITIZER\n\
                    2: CUDA error: unspecified launch failure\n\
                    1: ========= ERROR SUMMARY: 0 errors\n2: ========= ERROR SUMMARY: 0 errors\n";
        let sessions = read(text.as_bytes()).unwrap().sessions;
        assert!(sessions[0].obstacle().is_none());
        assert!(sessions[1].obstacle().is_some());
    }

    #[test]
    fn a_flag_that_the_program_refused_is_not_held_against_the_sanitizer() {
        let text = "========= COMPUTE-SANITIZER\nunrecognised option '--fast'\n";
        assert_eq!(read(text.as_bytes()).unwrap().refusal(), None);
        let text = format!("{text}Usage: compute-sanitizer [options]\n");
        assert!(read(text.as_bytes()).unwrap().refusal().is_some());
    }
}
