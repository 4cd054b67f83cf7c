//! Finds the thread and the address of a fault under guard.
//!
//! A core dump has no address, only the registers from which it was made, and a later instruction
//! may have changed those. So an address counts only if it explains the fault: it must lie in the
//! unmapped pages beside a buffer, in a freed buffer, near null, or in the host's memory.

use super::buffers::Buffers;
use super::records::{Allocation, Launch, Trace};
use crate::binary::Halt;
use crate::binary::instruction::Address;
use crate::model::finding::Cause;
use crate::model::launch::ReportedThread;

/// These two are as in `hook/guard.h` and `hook/guard_addresses.c`.
const PAGE: u64 = 2 << 20;
const GAP: u64 = 32 << 20;
/// A null pointer plus an index is taken to be below this.
const NEAR_NULL: u64 = 16 << 20;
const HALF: u64 = 1 << 32;

pub struct Miss<'a> {
    pub thread: ReportedThread,
    pub address: u64,
    pub cause: Cause,
    pub buffer: Option<&'a Allocation>,
}

/// The miss of each thread that has one, lowest thread first.
pub fn misses<'a>(trace: &'a Trace, launch: &Launch, halt: &Halt) -> Vec<Miss<'a>> {
    let Some(instruction) = halt.instruction else {
        return Vec::new();
    };
    let passed = passed_buffers(trace, launch);
    let mut misses = Vec::new();
    for thread in &halt.threads {
        let explained = match instruction.address(&thread.registers) {
            Some(Address::Whole(address)) => explain(trace, launch, address),
            Some(Address::LowerHalf(lower)) => complete(lower, &passed, trace, launch),
            None => None,
        };
        misses.extend(explained.map(|(address, cause, buffer)| Miss {
            thread: thread.position,
            address,
            cause,
            buffer,
        }));
    }
    misses
}

/// The buffers into which the kernel's parameters pointed, freed ones too.
pub fn passed_buffers<'a>(trace: &'a Trace, launch: &Launch) -> Vec<&'a Allocation> {
    let buffers = Buffers::of(trace);
    let mut passed = Vec::new();
    for pointer in &launch.pointers {
        let meant = buffers.meant_by(*pointer, launch.clock);
        passed.extend(meant.filter(|buffer| !passed.contains(buffer)));
    }
    passed
}

type Explained<'a> = (u64, Cause, Option<&'a Allocation>);

fn explain<'a>(trace: &'a Trace, launch: &Launch, address: u64) -> Option<Explained<'a>> {
    let mut buffers = trace.allocations.iter();
    if buffers.any(|it| it.is_live_at(launch.clock) && pages_of(it).contains(&address)) {
        return None;
    }
    let buffers = trace.allocations.iter();
    let missed = buffers.filter_map(|buffer| Some((cause_at(address, buffer, launch)?, buffer)));
    // The addresses of a buffer that was freed long ago may have been used again.
    match missed.max_by_key(|(_, buffer)| buffer.clock) {
        Some((cause, buffer)) => Some((address, cause, Some(buffer))),
        None => without_buffer(trace, launch, address),
    }
}

/// Takes the upper half of the address from something that the kernel was passed.
fn complete<'a>(
    lower: u32,
    passed: &[&'a Allocation],
    trace: &Trace,
    launch: &Launch,
) -> Option<Explained<'a>> {
    // The first address from there on that has this lower half.
    let from = |start: u64| start.saturating_add(u64::from(lower).wrapping_sub(start) % HALF);
    let mut live = passed.iter().filter(|it| it.is_live_at(launch.clock));
    // A buffer of 4 GiB holds every lower half, and must not hide a miss of its own.
    if live.any(|it| it.size() < HALF && pages_of(it).contains(&from(pages_of(it).start))) {
        return None;
    }
    for buffer in passed {
        let pages = pages_of(buffer);
        for address in [from(pages.end), from(pages.start.saturating_sub(GAP))] {
            if let Some(cause) = cause_at(address, buffer, launch) {
                return Some((address, cause, Some(buffer)));
            }
        }
    }
    let starts = launch.pointers.iter().copied().chain([0]);
    let mut addresses = starts.map(from);
    addresses.find_map(|address| without_buffer(trace, launch, address))
}

fn pages_of(buffer: &Allocation) -> std::ops::Range<u64> {
    let end = buffer.range.end.checked_next_multiple_of(PAGE);
    buffer.range.start / PAGE * PAGE..end.unwrap_or(u64::MAX)
}

/// Why an access to the address faults, if this buffer is the reason.
fn cause_at(address: u64, buffer: &Allocation, launch: &Launch) -> Option<Cause> {
    let pages = pages_of(buffer);
    let reserved = pages.start.saturating_sub(GAP)..pages.end.saturating_add(GAP);
    if buffer.clock > launch.clock || !reserved.contains(&address) {
        None
    } else if buffer.freed_by(launch.clock).is_some() {
        Some(Cause::UseAfterFree)
    } else if pages.contains(&address) {
        None
    } else {
        Some(Cause::OutOfBounds)
    }
}

fn without_buffer<'a>(trace: &Trace, launch: &Launch, address: u64) -> Option<Explained<'a>> {
    let mut ranges = trace.host_memory.iter();
    if ranges.any(|range| range.contains(&address)) {
        Some((address, Cause::HostPointer, None))
    } else if launch.has_null && address < NEAR_NULL {
        Some((address, Cause::NullPointer, None))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::records::Free;

    /// Its 4,000 bytes end where a page does.
    const END: u64 = 0x3_0420_0000;

    fn trace_with_buffer(freed: Option<Free>) -> (Trace, Launch) {
        let buffer = Allocation {
            clock: 1,
            range: END - 4000..END,
            stack: None,
            needs_free: true,
            freed,
        };
        let launch = Launch {
            clock: 3,
            pointers: vec![buffer.range.start],
            ..Launch::default()
        };
        let trace = Trace {
            allocations: vec![buffer],
            ..Trace::default()
        };
        (trace, launch)
    }

    #[test]
    fn only_an_unmapped_address_beside_a_buffer_explains_a_fault() {
        let (trace, launch) = trace_with_buffer(None);
        let cause = |address| explain(&trace, &launch, address).map(|(_, cause, _)| cause);
        assert_eq!(cause(END), Some(Cause::OutOfBounds));
        assert_eq!(cause(END - PAGE - 4), Some(Cause::OutOfBounds));
        for harmless_or_garbage in [END - 4, END - 8000, END + GAP, 0, 0x3_0000_0000] {
            assert_eq!(cause(harmless_or_garbage), None);
        }
    }

    #[test]
    fn the_upper_half_of_an_address_comes_from_a_parameter() {
        let completed = |freed, lower: u64| {
            let (trace, launch) = trace_with_buffer(freed);
            let passed = passed_buffers(&trace, &launch);
            complete(lower as u32, &passed, &trace, &launch).map(|(at, cause, _)| (at, cause))
        };
        assert_eq!(
            completed(None, END + 92),
            Some((END + 92, Cause::OutOfBounds))
        );
        assert_eq!(completed(None, END - 92), None);
        let free = Free {
            clock: 2,
            stack: None,
        };
        let in_freed = completed(Some(free), END - 92);
        assert_eq!(in_freed, Some((END - 92, Cause::UseAfterFree)));
    }
}
