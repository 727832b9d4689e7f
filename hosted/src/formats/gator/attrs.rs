//! The messages of a perf attrs packet.

use super::wire::Reader;
use crate::formats::perf::Attr;
use crate::formats::perf::attr::read;
use crate::formats::perf::fields::Fields;

pub mod code {
    pub const ATTR: i64 = 1;
    pub const KEYS: i64 = 2;
    pub const FORMAT: i64 = 3;
    pub const MAPS: i64 = 4;
    pub const COMM: i64 = 5;
    pub const OLD_KEYS: i64 = 6;
    pub const ONLINE: i64 = 7;
    pub const OFFLINE: i64 = 8;
    pub const KALLSYMS: i64 = 9;
    pub const COUNTERS: i64 = 10;
}

pub enum Message<'a> {
    Attr {
        attr: Attr,
        key: i64,
    },
    /// The kernel's ids, each with its key.
    Keys(Vec<(u64, i64)>),
    Format(&'a [u8]),
    Maps {
        process: u64,
        text: &'a [u8],
    },
    Comm {
        thread: u64,
        name: &'a [u8],
    },
    CpuState {
        time: u64,
        cpu: i64,
        online: bool,
    },
    Kallsyms(&'a [u8]),
    /// Each value with its CPU and key.
    Counters {
        time: u64,
        values: Vec<[i64; 3]>,
    },
}

/// `None` if the message is cut short or unknown, which makes the rest of its packet unreadable.
pub fn next<'a>(input: &mut Reader<'a>) -> Option<Message<'a>> {
    Some(match input.int()? {
        code::ATTR => {
            let size = Reader(input.0.get(4..)?).le32()?;
            Message::Attr { attr: Attr::from_bytes(input.bytes(size)?), key: input.int()? }
        }
        code::KEYS => Message::Keys(
            (0..input.int()?)
                .map(|_| Some((input.int()? as u64, input.int()?)))
                .collect::<Option<_>>()?,
        ),
        code::OLD_KEYS => {
            let keys = (0..input.int()?).map(|_| input.int()).collect::<Option<Vec<_>>>()?;
            let (mut group, mut ids) = (Fields(input.0), Vec::new());
            group.readings(read::GROUP | read::ID, |reading| ids.push(reading.id))?;
            input.0 = group.0;
            Message::Keys(ids.into_iter().zip(keys).collect())
        }
        code::FORMAT => Message::Format(input.c_string()?),
        code::MAPS => {
            let (process, _thread) = (input.int()? as u64, input.int()?);
            Message::Maps { process, text: input.c_string()? }
        }
        code::COMM => {
            let (_process, thread, _program) =
                (input.int()?, input.int()? as u64, input.c_string()?);
            Message::Comm { thread, name: input.c_string()? }
        }
        code @ (code::ONLINE | code::OFFLINE) => Message::CpuState {
            time: input.int()? as u64,
            cpu: input.int()?,
            online: code == code::ONLINE,
        },
        code::KALLSYMS => Message::Kallsyms(input.c_string()?),
        code::COUNTERS => {
            let (time, mut values) = (input.int()? as u64, Vec::new());
            while let cpu @ 0.. = input.int()? {
                values.push([cpu, input.int()?, input.int()?]);
            }
            Message::Counters { time, values }
        }
        _ => return None,
    })
}
