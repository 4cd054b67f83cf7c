//! Picks the sanitizer's lines out of whatever surrounds them: the program's own output, colours,
//! time stamps, quoting, and the tags that CTest and MPI put before each line.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::bytes::Regex;

use crate::sys::text;

/// Of a longer line, only about this many bytes are read. The longest names of Thrust's kernels
/// have some 20,000 characters.
pub const MAX_LINE: usize = 1 << 20;

const BUFFER_SIZE: usize = 1 << 18;

/// The sanitizer starts each of its lines with this.
const MARK: &[u8] = b"=========";

pub enum Line<'a> {
    Sanitizer {
        /// Tells the lines of one process from those of another. See [`split_tag`].
        tag: &'a [u8],
        /// What follows the mark.
        text: &'a [u8],
        ending: Ending,
        /// How many bytes of the input come before the line's end.
        position: u64,
    },
    /// Any line without the mark.
    Program(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The line was read up to its line end.
    Whole,
    /// The input ended before the line did, or the line is longer than [`MAX_LINE`].
    Cut,
}

/// Calls `visit` for each line of `input`, and never holds more than one line in memory.
pub fn for_each(input: impl Read, mut visit: impl FnMut(Line)) -> io::Result<()> {
    let mut tags = TagCache::default();
    split(text::decoded(input), |raw, ending, position| {
        let cleaned = without_decoration(raw);
        let line = cleaned.as_deref().unwrap_or(raw).trim_ascii_end();
        match find_mark(line) {
            Some(start) => visit(Line::Sanitizer {
                tag: tags.get(&line[..start]),
                text: &line[start + MARK.len()..],
                ending,
                position,
            }),
            None => visit(Line::Program(line)),
        }
    })
}

/// Splits at each line feed and each carriage return.
fn split(input: impl Read, mut visit: impl FnMut(&[u8], Ending, u64)) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_SIZE, input);
    // The start of a line whose end lies in a later chunk.
    let mut pending = Vec::new();
    let mut consumed = 0;
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            visit(&pending, Ending::Cut, consumed);
            return Ok(());
        }
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            let position = consumed + end as u64;
            if pending.is_empty() {
                visit(&chunk[start..end], Ending::Whole, position);
            } else {
                pending.extend_from_slice(&chunk[start..end]);
                if pending.len() <= MAX_LINE {
                    visit(&pending, Ending::Whole, position);
                } else {
                    visit(&pending, Ending::Cut, position);
                }
                pending.clear();
            }
            start = end + 1;
        }
        if pending.len() <= MAX_LINE {
            pending.extend_from_slice(&chunk[start..]);
        }
        let length = chunk.len();
        input.consume(length);
        consumed += length as u64;
    }
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The line without colours, and with a space for each no-break space, which is what a web page
/// makes of a space. It is `None` for most lines, since they have neither and need no copy.
fn without_decoration(line: &[u8]) -> Option<Vec<u8>> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)\x1b\[[0-9;?]*[A-Za-z]"));
    static NO_BREAK_SPACE: LazyLock<Regex> = LazyLock::new(|| regex("\u{a0}"));
    memchr::memchr2(0x1b, 0xa0, line)?;
    let plain = COLOUR.replace_all(line, b"");
    Some(NO_BREAK_SPACE.replace_all(&plain, b" ").into_owned())
}

/// Where the sanitizer's mark starts, if the line has it.
fn find_mark(line: &[u8]) -> Option<usize> {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));
    let start = if line.starts_with(MARK) {
        0
    } else {
        FINDER.find(line)?
    };
    let after = &line[start + MARK.len()..];
    // Test frameworks print longer rules of `=`, and headings such as `========= 3 passed ===`.
    let is_rule = !matches!(after, [] | [b' ' | b'\t', ..]) || after.ends_with(b"===");
    // strace quotes what the sanitizer writes.
    let is_quoted = line[..start].ends_with(b"\"");
    if is_rule || is_quoted {
        return None;
    }
    Some(start)
}

/// Remembers the tag of the last prefix, because most lines have the prefix of the line before.
#[derive(Default)]
struct TagCache {
    prefix: Vec<u8>,
    tag: Vec<u8>,
}

impl TagCache {
    fn get(&mut self, prefix: &[u8]) -> &[u8] {
        // The comment on `Reader::untagged` says why empty slices are not compared.
        if prefix.is_empty() {
            return &[];
        }
        if prefix != self.prefix {
            self.prefix = prefix.to_vec();
            self.tag = split_tag(prefix).0;
        }
        &self.tag
    }
}

/// In a tag, this stands before a number that an MPI launcher wrote.
pub const RANK: &str = "rank ";

/// Splits a line into its tag and what follows its prefixes. The tag has the numbers of the test
/// and the rank, each followed by a colon. Time stamps and quoting are in neither part.
pub fn split_tag(line: &[u8]) -> (Vec<u8>, &[u8]) {
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            // Indentation and quoting.
            r"(?-u)^(?:[\s>]+",
            // A time stamp, which a CI log may put behind the names of a job and a step.
            r"|(?:[^\t\n]*\t){0,2}(?:\xef\xbb\xbf)?\[?\d{4}-\d\d-\d\d[T ][\d:.]+Z?\]?",
            // `12:` from CTest and Slurm.
            r"|(\d+):",
            // `[1,3]<stdout>:` from Open MPI.
            r"|\[[^\]\s]*,(\d+)\](?:\[[^\]\s]*\])?<std\w+>:",
            // `[3]` from MPICH, or `[rank3]:`.
            r"|\[(?:rank)?(\d+)\]:?)",
        ))
    });
    let mut tag = Vec::new();
    let mut rest = line;
    while let Some(part) = PART.captures(rest) {
        if let Some(number) = part.iter().skip(1).flatten().next() {
            if part.get(1).is_none() {
                tag.extend_from_slice(RANK.as_bytes());
            }
            tag.extend_from_slice(number.as_bytes());
            tag.push(b':');
        }
        rest = &rest[part[0].len()..];
    }
    (tag, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tag and the text of each of the sanitizer's lines, with a bar between them.
    fn picked(input: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        for_each(input, |line| {
            if let Line::Sanitizer { tag, text, .. } = line {
                lines.push(String::from_utf8([tag, b"|", text].concat()).unwrap());
            }
        })
        .unwrap();
        lines
    }

    #[test]
    fn only_tests_and_ranks_make_a_tag() {
        let cases = [
            ("", ""),
            ("> > ", ""),
            ("half a line of the program", ""),
            ("2026-03-04T05:06:07.1234567Z ", ""),
            ("job\tstep\t2026-03-04T05:06:07Z 12: ", "12:"),
            ("[1,3]<stdout>:", "rank 3:"),
            ("[rank2]: ", "rank 2:"),
            ("7: [3] ", "7:rank 3:"),
        ];
        for (prefix, tag) in cases {
            let line = format!("{prefix}========= text\n");
            assert_eq!(picked(line.as_bytes()), [format!("{tag}| text")]);
        }
    }

    #[test]
    fn lines_that_only_look_like_the_sanitizers_are_the_programs() {
        for line in [
            "==================",
            "========= 3 passed =========",
            "=========text",
            "write(1, \"========= text\", 14)",
        ] {
            assert!(picked(line.as_bytes()).is_empty(), "{line}");
        }
    }

    #[test]
    fn the_way_a_log_was_saved_changes_nothing() {
        let utf16 = "\u{feff}========= a b\n".encode_utf16();
        let utf16: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
        for input in [
            b"========= a b\r\n".as_slice(),
            b"\x1b[31m========= a b\x1b[0m\n",
            "\u{feff}=========\u{a0}a\u{a0}b \n".as_bytes(),
            &utf16,
        ] {
            assert_eq!(picked(input), ["| a b"]);
        }
    }

    #[test]
    fn an_endless_line_is_cut_and_the_next_is_read() {
        let long = io::repeat(b'x').take(4 * MAX_LINE as u64);
        let mut lines = Vec::new();
        split(long.chain(&b"\nnext\nlast"[..]), |line, ending, _| {
            assert!(line.len() <= MAX_LINE + 2 * BUFFER_SIZE);
            lines.push((line[0], ending));
        })
        .unwrap();
        let wanted = [
            (b'x', Ending::Cut),
            (b'n', Ending::Whole),
            (b'l', Ending::Cut),
        ];
        assert_eq!(lines, wanted);
    }
}
