//! `perfmon sample` counting, against what is known of each guest without it.

mod boots;
