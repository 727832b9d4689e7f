//! `perfmon sample --method pause` where it is hard to be right.

mod stacks;
pub mod support;
