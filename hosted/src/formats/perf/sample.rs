//! The fields of a sample record, and those that follow every other record.

use perfmon_core::record::{Address, Arch, Branch, CutCause, Privilege, Stack};
use perfmon_core::stream::{MAX_BRANCHES, MAX_FRAMES};

use super::attr::{Attr, LINK_REGISTER, branch, flag, sample};
use super::context;
use super::fields::{Fields, Reading};
use super::user_stack::UserState;

/// The kernel's limit on a call chain, unless the attribute gives one.
const USUAL_MAX_STACK: usize = 127;
const ABI_32: u64 = 1;

/// Who and when.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// The process and the thread.
    pub ids: Option<(u32, u32)>,
    pub time: Option<u64>,
    pub cpu: Option<u32>,
}

#[derive(Default)]
pub struct Parsed<'a> {
    pub origin: Origin,
    pub ip: Option<u64>,
    pub period: Option<u64>,
    pub chain: &'a [u8],
    pub payload: &'a [u8],
    pub branches: &'a [u8],
    user_registers: &'a [u8],
    is_32_bit: bool,
    user_stack: &'a [u8],
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

/// The id of the event that wrote a record. All events of a file put it in the same place.
#[inline]
pub fn id_of(attr: &Attr, body: &[u8], is_sample: bool) -> Option<u64> {
    let words_of = |fields: u64| (attr.sample_type & fields).count_ones() as usize;
    let at = match (is_sample, attr.samples(sample::IDENTIFIER), attr.samples(sample::ID)) {
        (true, true, _) => 0,
        (true, _, true) => 8 * words_of(sample::IP | sample::TID | sample::TIME | sample::ADDRESS),
        (false, ..) if !attr.has(flag::SAMPLE_ID_ALL) => return None,
        (false, true, _) => body.len().checked_sub(8)?,
        (false, _, true) => {
            body.len().checked_sub(8 + 8 * words_of(sample::STREAM_ID | sample::CPU))?
        }
        _ => return None,
    };
    Fields(body.get(at..)?).u64()
}

/// Splits the origin off the end of a record that is not a sample.
pub fn split_origin<'a>(attr: &Attr, body: &'a [u8]) -> Option<(&'a [u8], Origin)> {
    let present = sample::TID
        | sample::TIME
        | sample::ID
        | sample::STREAM_ID
        | sample::CPU
        | sample::IDENTIFIER;
    let present = if attr.has(flag::SAMPLE_ID_ALL) { attr.sample_type & present } else { 0 };
    let (body, end) = body.split_at(body.len().checked_sub(8 * present.count_ones() as usize)?);
    let mut end = Fields(end);
    let mut field = |bit| end.u64_if(present & bit != 0);
    let (ids, time) = (field(sample::TID)?.map(halves), field(sample::TIME)?);
    let _ = (field(sample::ID)?, field(sample::STREAM_ID)?);
    Some((body, Origin { ids, time, cpu: field(sample::CPU)?.map(|cpu| cpu as u32) }))
}

#[inline]
pub fn parse<'a>(attr: &Attr, body: &'a [u8], readings: &mut Vec<Reading>) -> Option<Parsed<'a>> {
    let (mut input, mut parsed) = (Fields(body), Parsed::default());
    let mut field = |bit| input.u64_if(attr.samples(bit));
    field(sample::IDENTIFIER)?;
    parsed.ip = field(sample::IP)?;
    (parsed.origin.ids, parsed.origin.time) =
        (field(sample::TID)?.map(halves), field(sample::TIME)?);
    let _ = (field(sample::ADDRESS)?, field(sample::ID)?, field(sample::STREAM_ID)?);
    (parsed.origin.cpu, parsed.period) =
        (field(sample::CPU)?.map(|cpu| cpu as u32), field(sample::PERIOD)?);
    readings.clear();
    if attr.samples(sample::READ) {
        input.readings(attr.read_format, |reading| readings.push(reading))?;
    }
    if let Some(count) = input.u64_if(attr.samples(sample::CALLCHAIN))? {
        parsed.chain = input.array(count, 8)?;
    }
    if attr.samples(sample::RAW) {
        let len = input.u32()?;
        parsed.payload = input.array(len.into(), 1)?;
    }
    if let Some(count) = input.u64_if(attr.samples(sample::BRANCH_STACK))? {
        input.u64_if(attr.branch_sample_type & branch::HARDWARE_INDEX != 0)?;
        parsed.branches = input.array(count, 24)?;
        input.array(if attr.branch_sample_type & branch::COUNTERS != 0 { count } else { 0 }, 8)?;
    }
    // A thread of the kernel's own has no user registers.
    if let Some(abi @ 1..) = input.u64_if(attr.samples(sample::USER_REGISTERS))? {
        parsed.is_32_bit = abi == ABI_32;
        parsed.user_registers = input.array(attr.user_registers.count_ones().into(), 8)?;
    }
    if let Some(size @ 1..) = input.u64_if(attr.samples(sample::USER_STACK))? {
        let (copy, filled) = (input.array(size, 1)?, input.u64()?);
        parsed.user_stack = copy.get(..filled as usize).unwrap_or(copy);
    }
    Some(parsed)
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes))
}

impl<'a> Parsed<'a> {
    /// Fills `frames` with the call chain, without its markers and without the sampled address, and
    /// returns the rest of the stack. `deferred` gives the user's part by its cookie.
    #[inline]
    pub fn stack<'d>(
        &self,
        attr: &Attr,
        privilege: Privilege,
        deferred: impl FnOnce(u64) -> Option<&'d [u8]>,
        frames: &mut Vec<Address>,
    ) -> Stack<'static> {
        frames.clear();
        let (mut stack, mut side, mut entries) = (Stack::default(), privilege, 0);
        let (mut chain, mut user_part) = (self.chain, Some(&[][..]));
        if let Some((head, end)) = chain.split_last_chunk::<16>()
            && words(end).next() == Some(context::USER_DEFERRED)
        {
            (chain, user_part) = (head, words(end).last().and_then(deferred));
        }
        let user_part = user_part.map(|part| [context::USER].into_iter().chain(words(part)));
        // The task may have ended before it came back to user mode.
        let lacks_user_part = user_part.is_none();
        for address in words(chain).chain(user_part.into_iter().flatten()) {
            match address {
                context::KERNEL => side = Privilege::Kernel,
                context::USER => side = Privilege::User,
                context::LOWEST.. => side = Privilege::Unknown,
                _ => {
                    entries += 1;
                    let sampled = entries == 1 && side == privilege;
                    if !sampled && address != 0 && frames.len() < MAX_FRAMES {
                        frames.push(Address::new(address));
                        stack.kernel_frames += usize::from(side != Privilege::User);
                    }
                }
            }
        }
        let limit = Some(usize::from(attr.max_stack))
            .filter(|limit| *limit != 0)
            .unwrap_or(USUAL_MAX_STACK);
        stack.cut_short = entries >= limit.min(MAX_FRAMES) || lacks_user_part;
        if lacks_user_part {
            stack.cause = CutCause::Bounds;
        }
        // Only AArch64 has this register among those that perf can ask for alone.
        let has_link = attr.user_registers == LINK_REGISTER && privilege == Privilege::User;
        stack.link = words(self.user_registers).next().filter(|_| has_link);
        stack
    }

    /// Whether the user's part of the stack is a copy that is still to be unwound.
    #[inline]
    pub fn has_copy_of_stack(&self, attr: &Attr) -> bool {
        attr.samples(sample::USER_STACK)
            && attr.has(flag::EXCLUDE_USER_FRAMES)
            && !self.user_registers.is_empty()
    }

    pub fn user_state(&self, attr: &Attr, arch: Arch) -> Option<UserState<'a>> {
        UserState::new(
            arch,
            attr.user_registers,
            self.user_registers,
            self.is_32_bit,
            self.user_stack,
        )
    }

    #[inline]
    pub fn branches<'b>(&self, branches: &'b mut Vec<Branch>) -> &'b [Branch] {
        branches.clear();
        branches.extend(
            self.branches.as_chunks::<8>().0.as_chunks().0.iter().take(MAX_BRANCHES).map(
                |words: &[_; 3]| {
                    let [from, to, flags] = words.map(u64::from_le_bytes);
                    Branch::new(from, to, (flags >> 4) as u16, flags & 1 != 0)
                },
            ),
        );
        branches
    }
}
