//! Writes our own stream.

use std::io::Write;

use anyhow::Result;
use perfmon_core::record::Record;
use perfmon_core::stream::{Encoder, MAX_FRAMES, MAX_PACKET_BYTES};

/// Writes records as a stream, a whole packet at a time.
pub struct PacketWriter<W> {
    encoder: Box<Encoder<Vec<u8>, MAX_FRAMES>>,
    out: W,
    written: u64,
}

impl<W: Write> PacketWriter<W> {
    pub fn new(out: W, run: u32) -> Self {
        Self { encoder: Box::new(Encoder::new(vec![0; MAX_PACKET_BYTES], run)), out, written: 0 }
    }

    pub fn write(&mut self, record: &Record<'_>) -> Result<()> {
        if self.encoder.push(record).is_err() {
            self.flush()?;
            self.encoder.push(record)?;
        }
        Ok(())
    }

    /// Writes the open packet, so that a reader sees every record so far.
    pub fn flush(&mut self) -> Result<()> {
        let packet = self.encoder.seal();
        self.written += packet.len() as u64;
        Ok(self.out.write_all(packet)?)
    }

    /// Marks the trace as complete, and returns its sink and size.
    pub fn finish(mut self) -> Result<(W, u64)> {
        self.flush()?;
        let end = self.encoder.end();
        self.out.write_all(end)?;
        Ok((self.out, self.written + end.len() as u64))
    }
}
