//! `perfmon sample --method pause` where it is hard to be right.

mod blocks;
mod protocol;
mod stacks;
pub mod support;
