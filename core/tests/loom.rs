//! The ring's own source files, compiled over loom's atomics, under every interleaving.

#![allow(dead_code, missing_docs, unused_imports, clippy::precedence)]

#[path = "../src/buffer"]
mod buffer {
    pub mod layout;
}

#[path = "../src/linked.rs"]
mod linked;

mod record {
    pub use perfmon_core::BufferMode;
}

#[path = "../src/store"]
mod store {
    mod out;
    mod ring;
    mod word;
    mod writer;

    use loom::sync::atomic::AtomicU32;
    pub(crate) use out::Out;
    pub(crate) use ring::{Memory, Page, Ring};
    pub(crate) use word::Word;
    pub(crate) use writer::Writer;

    #[path = "../../tests/loom/checks.rs"]
    mod checks;
}
