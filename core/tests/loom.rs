//! The ring's own source files, compiled over loom's atomics, under every interleaving.

#![allow(dead_code, missing_docs, unused_imports, clippy::precedence)]

#[path = "../src/format"]
mod format {
    pub mod buffer {
        pub mod encode;
        pub mod layout;
    }

    pub mod pack;

    pub mod event {
        pub use perfmon_core::EventId;
    }

    pub use perfmon_core::record;
}

#[path = "../src/ring"]
mod ring {
    mod memory;
    mod reservation;
    mod word;
    mod writer;

    use loom::sync::atomic::AtomicU32;

    #[path = "../../tests/loom/checks.rs"]
    mod checks;
}
