//! `code`: the kernel's file is not what the guest ran, as `perfmon sample` found by reading both.

use super::finding::Finding;
use crate::symbols::{Remembered, Symbolizer};
use crate::text::clean;
use crate::trace::description::CODE_MISMATCH;

pub struct Mismatch(String);

/// Another file or another load bias may be right.
pub fn find(symbolizer: &Symbolizer) -> Option<Mismatch> {
    let description = &symbolizer.description();
    let text = description.attributes.get(CODE_MISMATCH)?;
    if description.has_pages() {
        // The right file may have been given since.
        return (!description.pages.has_kernel()).then(|| Mismatch(clean(text)));
    }
    let (kernel, bias) = symbolizer.kernel()?;
    let was_compared =
        Remembered::in_trace(description)?.is(&kernel) && bias == description.kernel_bias;
    was_compared.then(|| Mismatch(clean(text)))
}

impl Finding for Mismatch {
    fn fault(&self) -> String {
        format!("The kernel's file is not what the guest ran: {}.", self.0)
    }

    fn cure(&self) -> String {
        "Give the build that was booted with --elf.".into()
    }

    fn brief(&self) -> String {
        "the kernel's file is not what the guest ran".into()
    }
}
