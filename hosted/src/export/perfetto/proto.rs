//! The part of Perfetto's `trace.proto` that the export uses.

use prost::Message;

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;

/// Messages that follow each other read as one, so each packet is written as a whole trace.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = 1)]
    pub packet: Option<Packet>,
}

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub sequence: u32,
    #[prost(message, optional, tag = 11)]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, tag = 12)]
    pub interned: Option<Interned>,
    #[prost(uint32, tag = 13)]
    pub flags: u32,
    #[prost(message, optional, tag = 59)]
    pub defaults: Option<Defaults>,
    #[prost(message, optional, tag = 60)]
    pub track: Option<Track>,
    #[prost(message, optional, tag = 66)]
    pub sample: Option<PerfSample>,
}

/// What holds for the rest of a sequence.
#[derive(Message)]
pub struct Defaults {
    #[prost(message, required, tag = 12)]
    pub samples: SampleDefaults,
}

#[derive(Message)]
pub struct SampleDefaults {
    #[prost(message, required, tag = 1)]
    pub timebase: Timebase,
}

/// The event that is sampled.
#[derive(Message)]
pub struct Timebase {
    #[prost(string, tag = 10)]
    pub name: String,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(uint32, tag = 9)]
    pub kind: u32,
    #[prost(uint64, tag = 11)]
    pub track: u64,
    #[prost(string, optional, tag = 23)]
    pub name: Option<String>,
    #[prost(int64, optional, tag = 30)]
    pub value: Option<i64>,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<Thread>,
    /// An empty description makes it a track of counter values.
    #[prost(message, optional, tag = 8)]
    pub counter: Option<()>,
}

#[derive(Message)]
pub struct Thread {
    #[prost(int32, required, tag = 1)]
    pub process: i32,
    #[prost(int32, required, tag = 2)]
    pub thread: i32,
    #[prost(string, tag = 5)]
    pub name: String,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint32, required, tag = 1)]
    pub cpu: u32,
    #[prost(uint32, required, tag = 2)]
    pub process: u32,
    #[prost(uint32, required, tag = 3)]
    pub thread: u32,
    #[prost(uint64, tag = 4)]
    pub stack: u64,
    /// 1 in the kernel and 2 in user mode.
    #[prost(uint32, tag = 5)]
    pub mode: u32,
    #[prost(uint64, tag = 6)]
    pub count: u64,
}

#[derive(Message)]
pub struct Interned {
    #[prost(message, repeated, tag = 5)]
    pub function_names: Vec<Text>,
    #[prost(message, repeated, tag = 6)]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = 7)]
    pub stacks: Vec<Callstack>,
    #[prost(message, repeated, tag = 17)]
    pub paths: Vec<Text>,
    #[prost(message, repeated, tag = 19)]
    pub mappings: Vec<Mapping>,
}

#[derive(Message)]
pub struct Text {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(string, tag = 2)]
    pub text: String,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub name: u64,
    #[prost(uint64, tag = 3)]
    pub mapping: u64,
}

#[derive(Message)]
pub struct Callstack {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    /// Outermost first.
    #[prost(uint64, repeated, packed = "false", tag = 2)]
    pub frames: Vec<u64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 7)]
    pub path: u64,
}
