//! What a counted trace adds to the record model: runs of instructions, and two attributes.

use perfmon_core::EventId;
use perfmon_core::record::Sample;

/// The event whose samples are runs.
pub const INSTRUCTIONS: EventId = EventId::local(0);
/// The attribute that says why the trace does not know where interrupts were masked, and the cure.
pub const MASKS_UNSEEN: &str = "masks-unseen";
/// The attribute that states the model behind `cache-misses`.
pub const CACHE_MODEL: &str = "cache-model";

/// The payload of a sample of `instructions`: straight code that starts at the sample's PC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run<'a> {
    /// How often a call or a tail call entered the code at the PC.
    pub calls: u64,
    /// The size of each instruction in bytes.
    pub sizes: &'a [u8],
}

impl<'a> Run<'a> {
    /// Appends the payload.
    #[allow(dead_code, reason = "the recorder is its one caller")]
    pub fn pack(&self, payload: &mut Vec<u8>) {
        leb128::write::unsigned(payload, self.calls).expect("a vector takes any bytes");
        payload.extend_from_slice(self.sizes);
    }

    /// The address of each instruction, if the first is at `pc`.
    pub fn addresses(&self, pc: u64) -> impl Iterator<Item = u64> + use<'a> {
        self.sizes
            .iter()
            .scan(pc, |next, size| Some(std::mem::replace(next, next.wrapping_add((*size).into()))))
    }

    /// The run of a counted trace's sample. The samples of other events have none.
    pub fn of(sample: &Sample<'a>) -> Option<Self> {
        let mut sizes = sample.payload;
        let calls = leb128::read::unsigned(&mut sizes).ok()?;
        (!sizes.is_empty()).then_some(Self { calls, sizes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_its_calls_and_then_its_sizes() {
        let run = Run { calls: 300, sizes: &[1, 5, 2] };
        let mut payload = Vec::new();
        run.pack(&mut payload);
        assert_eq!(payload, [0xac, 0x02, 1, 5, 2]);
        let mut sample = Sample::default();
        assert_eq!(Run::of(&sample), None);
        sample.payload = &payload;
        assert_eq!(Run::of(&sample), Some(run));
    }
}
