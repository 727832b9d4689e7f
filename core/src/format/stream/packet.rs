//! The envelope around a run of records.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::format::error::DecodeError;

/// The first bytes of every packet.
pub const MAGIC: [u8; 4] = *b"\x89PFM";
/// The version of the format that this crate writes.
pub const VERSION: u8 = 2;
/// In text, this comes before the base64 of each packet.
pub const LINE_PREFIX: &str = "@perfmon:";
/// The size of the largest packet.
pub const MAX_PACKET_BYTES: usize = HEADER_BYTES + u16::MAX as usize + CHECKSUM_BYTES;

pub(super) const HEADER_BYTES: usize = size_of::<Header>();
pub(super) const CHECKSUM_BYTES: usize = 4;
pub(super) const NO_CPU: u16 = u16::MAX;

/// A kernel does without a table: a sample is a few bytes, and its console is slower still.
#[cfg(target_os = "none")]
type Crc = crc::Crc<u32, crc::NoTable>;
#[cfg(not(target_os = "none"))]
type Crc = crc::Crc<u32, crc::Table<16>>;
pub(super) static CRC: Crc = Crc::new(&crc::CRC_32_ISO_HDLC);

/// Every version keeps this header and the checksum, so that a newer packet is told from a bad one.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    pub magic: [u8; 4],
    pub version: u8,
    pub kind: u8,
    pub length: U16,
    pub run: U32,
    pub sequence: U32,
    pub samples_before: U32,
    pub cpu: U16,
}

/// What a packet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PacketKind {
    /// Records, of which at least one [describes the trace](crate::record::Data::is_description).
    Description = 1,
    /// Records, of which none does.
    Data = 2,
    /// Nothing: the trace is complete.
    End = 3,
}

/// A packet whose checksum is right.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    header: &'a Header,
    bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads the packet that `bytes` starts with.
    ///
    /// # Errors
    /// [`Truncated`](crate::DecodeErrorKind::Truncated) means that more bytes may complete it.
    /// After any other error, look for the next [`MAGIC`].
    pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        if bytes.iter().zip(MAGIC).any(|(byte, magic)| *byte != magic) {
            return Err(DecodeError::corrupt(0, "no magic number"));
        }
        let cut = DecodeError::truncated(bytes.len());
        let (header, _) = Header::ref_from_prefix(bytes).map_err(|_| cut)?;
        let bytes = bytes.get(..HEADER_BYTES + usize::from(header.length.get()) + CHECKSUM_BYTES);
        let bytes = bytes.ok_or(cut)?;
        let (covered, checksum) = bytes.split_last_chunk().ok_or(cut)?;
        if CRC.checksum(covered) != u32::from_le_bytes(*checksum) {
            return Err(DecodeError::corrupt(covered.len(), "a wrong checksum"));
        }
        if header.version > VERSION {
            return Err(DecodeError::newer(MAGIC.len(), header.version.into()));
        }
        Ok(Self { header, bytes })
    }

    /// The whole packet.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub(super) fn payload(&self) -> &'a [u8] {
        self.bytes.get(HEADER_BYTES..self.bytes.len() - CHECKSUM_BYTES).unwrap_or_default()
    }

    pub(super) fn version(&self) -> u8 {
        self.header.version
    }

    /// What it holds.
    pub fn kind(&self) -> PacketKind {
        match self.header.kind {
            1 => PacketKind::Description,
            3 => PacketKind::End,
            _ => PacketKind::Data,
        }
    }

    /// A number that all packets of one trace share.
    pub fn run(&self) -> u32 {
        self.header.run.get()
    }

    /// How many packets of this trace came before it, wrapping.
    pub fn sequence(&self) -> u32 {
        self.header.sequence.get()
    }

    /// How many samples those packets held, wrapping. It tells how many a gap has cost.
    pub fn samples_before(&self) -> u32 {
        self.header.samples_before.get()
    }

    /// The CPU of its records.
    pub fn cpu(&self) -> Option<u32> {
        Some(self.header.cpu.get()).filter(|cpu| *cpu != NO_CPU).map(u32::from)
    }
}
