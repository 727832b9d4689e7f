//! The ring's own source files, compiled over loom's atomics, under every interleaving.

#![allow(dead_code, missing_docs, unused_imports, clippy::precedence)]

#[path = "../src/format"]
mod format {
    pub mod buffer {
        pub mod layout;
    }

    pub mod record {
        pub use perfmon_core::BufferMode;
    }
}

#[path = "../src/linked.rs"]
mod linked;

#[path = "../src/ring"]
mod ring {
    mod memory;
    mod reservation;
    mod word;
    mod writer;

    use loom::sync::atomic::AtomicU32;
    pub(crate) use memory::{Memory, Page, Ring};
    pub(crate) use reservation::Out;
    pub(crate) use word::Word;
    pub(crate) use writer::Writer;

    #[path = "../../tests/loom/checks.rs"]
    mod checks;
}
