//! Whether a program passed by the rules of its test. What the sanitizer saw is another matter.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use regex::bytes::RegexSet;

use super::harness::Confirmation;
use crate::model::evidence::{Exit, Outcome};
use crate::model::suite::PassRules;
use crate::sys::os;

pub fn outcome(
    rules: &PassRules,
    confirmation: Option<Confirmation>,
    exit: Option<&Exit>,
    output: &Path,
) -> Outcome {
    let code = match exit {
        None => return Outcome::Unknown("it is not known how the program ended".to_owned()),
        Some(Exit::Code(code)) => *code,
        // As under CTest, no rule turns a crash into a pass.
        Some(other) => return Outcome::Failed(format!("it {}", other.describe())),
    };
    match by_rules(rules, confirmation, code, output) {
        Err(error) => Outcome::Unknown(format!("its output could not be searched: {error:#}")),
        Ok(Outcome::Passed) if rules.will_fail => {
            Outcome::Failed("it passed, and is expected to fail".to_owned())
        }
        Ok(Outcome::Failed(_)) if rules.will_fail => Outcome::Passed,
        Ok(outcome) => outcome,
    }
}

/// The outcome before `WILL_FAIL` turns it around.
fn by_rules(
    rules: &PassRules,
    confirmation: Option<Confirmation>,
    code: i32,
    output: &Path,
) -> Result<Outcome> {
    if rules.skip_code == Some(code) || prints(output, &rules.skip_patterns)? {
        return Ok(Outcome::Skipped("the test skipped itself".to_owned()));
    }
    if prints(output, &rules.fail_patterns)? {
        return Ok(Outcome::Failed(
            "its output matches FAIL_REGULAR_EXPRESSION".to_owned(),
        ));
    }
    // A test with a pattern to pass by is judged by that alone, whatever its exit code.
    if !rules.pass_patterns.is_empty() {
        if prints(output, &rules.pass_patterns)? {
            return Ok(Outcome::Passed);
        }
        return Ok(Outcome::Failed(
            "its output does not match PASS_REGULAR_EXPRESSION".to_owned(),
        ));
    }
    if code != 0 {
        return Ok(Outcome::Failed(format!(
            "it {}",
            Exit::Code(code).describe()
        )));
    }
    if let Some(confirmation) = confirmation
        && !prints(output, &[confirmation.pattern])?
    {
        return Ok(Outcome::Failed(confirmation.reason_if_absent));
    }
    Ok(Outcome::Passed)
}

/// Whether one of the patterns matches the file. A file that cannot be read is an error, because
/// "no match" could turn a failure into a pass.
fn prints(output: &Path, patterns: &[String]) -> Result<bool> {
    if patterns.is_empty() {
        return Ok(false);
    }
    let patterns = RegexSet::new(patterns)?;
    let printed = os::map(fs_err::File::open(output)?.file())?;
    // The output may be larger than memory, so its copy is a file as well.
    let copy = tempfile::tempfile()?;
    write_as_ctest_reads(&printed, BufWriter::new(&copy))?;
    Ok(patterns.is_match(&os::map(&copy)?))
}

/// CTest reads output line by line, and a zero byte also ends a line. In the text that patterns
/// see, each line ends in one line feed alone, and the lines with orders for CTest are left out.
fn write_as_ctest_reads(printed: &[u8], mut text: impl Write) -> std::io::Result<()> {
    let order = regex::bytes::Regex::new(r"(?-u)<CTest(Details|Label)>.*</CTest(Details|Label)>")
        .expect("the pattern is valid");
    for mut line in printed.split_inclusive(|byte| matches!(byte, b'\n' | 0)) {
        if let [content @ .., b'\n' | 0] = line {
            line = content;
            while let [content @ .., b'\r'] = line {
                line = content;
            }
        }
        if !order.is_match(line) {
            text.write_all(line)?;
            text.write_all(b"\n")?;
        }
    }
    text.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(text: &str) -> PassRules {
        let mut rules = PassRules::default();
        for rule in text.split_whitespace() {
            match rule.split_once('=') {
                Some(("pass", pattern)) => rules.pass_patterns.push(pattern.to_owned()),
                Some(("fail", pattern)) => rules.fail_patterns.push(pattern.to_owned()),
                Some(("skip", pattern)) => rules.skip_patterns.push(pattern.to_owned()),
                Some(("skip-code", code)) => rules.skip_code = code.parse().ok(),
                _ => rules.will_fail = true,
            }
        }
        rules
    }

    fn word_for(outcome: &Outcome) -> &'static str {
        match outcome {
            Outcome::Passed => "passed",
            Outcome::Skipped(_) => "skipped",
            Outcome::Failed(_) => "failed",
            Outcome::Unknown(_) => "unknown",
        }
    }

    #[test]
    fn the_rules_of_ctest_apply() {
        let output = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&output, "one two").unwrap();
        for (given, exit, expected) in [
            ("", Exit::Code(0), "passed"),
            ("", Exit::Code(1), "failed"),
            ("will-fail", Exit::Code(1), "passed"),
            ("will-fail", Exit::Code(0), "failed"),
            ("will-fail", Exit::Signal(11), "failed"),
            ("pass=two", Exit::Code(1), "passed"),
            ("pass=three", Exit::Code(0), "failed"),
            ("pass=one fail=two", Exit::Code(0), "failed"),
            ("skip=one fail=two", Exit::Code(0), "skipped"),
            ("skip-code=77 will-fail", Exit::Code(77), "skipped"),
            ("fail=(", Exit::Code(0), "unknown"),
        ] {
            let outcome = outcome(&rules(given), None, Some(&exit), output.path());
            assert_eq!(word_for(&outcome), expected, "{given} {exit:?}");
        }
    }

    #[test]
    fn output_that_cannot_be_read_is_neither_a_match_nor_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        for output in [folder.path(), &folder.path().join("absent")] {
            for given in ["fail=x", "skip=x", "pass=x will-fail"] {
                let outcome = outcome(&rules(given), None, Some(&Exit::Code(0)), output);
                assert_eq!(word_for(&outcome), "unknown", "{given}");
            }
        }
    }

    #[test]
    fn a_long_output_is_searched_as_one_text() {
        let output = tempfile::NamedTempFile::new().unwrap();
        let content = format!("start{}ERROR", " ".repeat((4 << 20) - 7));
        std::fs::write(&output, content).unwrap();
        for (pattern, expected) in [("ERROR", true), ("start *E", true), ("^ ", false)] {
            let found = prints(output.path(), &[pattern.to_owned()]).unwrap();
            assert_eq!(found, expected, "{pattern}");
        }
    }

    #[test]
    fn patterns_see_the_lines_that_ctest_would() {
        for (printed, expected) in [
            ("", ""),
            ("a", "a\n"),
            ("a\r\r\nb\rc\r", "a\nb\rc\r\n"),
            ("a\0b\n\n", "a\nb\n\n"),
            ("a\n <CTestLabel>FAIL</CTestLabel>\nb\n", "a\nb\n"),
        ] {
            let mut seen = Vec::new();
            write_as_ctest_reads(printed.as_bytes(), &mut seen).unwrap();
            assert_eq!(String::from_utf8(seen).unwrap(), expected, "{printed:?}");
        }
    }
}
