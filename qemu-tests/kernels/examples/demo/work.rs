//! Something to profile: makes text, compresses it, hashes it and sorts its words.

use lzss::{Lzss, SliceReader, SliceWriter};
use sha2::{Digest, Sha256};

const TEXT_BYTES: usize = 4096;
const ROUNDS: usize = 120;

type Compressor = Lzss<6, 4, b' ', { 1 << 6 }, { 2 << 6 }>;

/// Calls `between` between steps, and returns a checksum of all that it did.
#[inline(never)]
pub fn run(seed: usize, between: fn()) -> u32 {
    let (mut text, mut random) = ([0; TEXT_BYTES], seed as u32 + 1);
    let mut checksum = 0_u32;
    for _ in 0..ROUNDS {
        make_text(&mut text, &mut random);
        for step in [compress, hash_under_lock, sort] {
            checksum = checksum.rotate_left(5) ^ step(&text);
            between();
        }
    }
    checksum
}

#[inline(never)]
fn make_text(text: &mut [u8], random: &mut u32) {
    const WORDS: [&str; 8] =
        ["page ", "fault ", "lock ", "queue ", "timer ", "task ", "irq ", "idle "];
    let words = core::iter::repeat_with(|| {
        *random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        WORDS[*random as usize >> 29]
    });
    text.iter_mut().zip(words.flat_map(str::bytes)).for_each(|(slot, byte)| *slot = byte);
}

#[inline(never)]
fn compress(text: &[u8]) -> u32 {
    let mut packed = [0; 2 * TEXT_BYTES];
    let len = Compressor::compress_stack(SliceReader::new(text), SliceWriter::new(&mut packed));
    len.expect("the output has room") as u32
}

/// Interrupts are masked, as under a kernel's spin lock.
#[inline(never)]
fn hash_under_lock(text: &[u8]) -> u32 {
    board::mask_interrupts();
    let digest = hash(text);
    board::unmask_interrupts();
    digest
}

#[inline(never)]
fn hash(text: &[u8]) -> u32 {
    let digest = Sha256::digest(text);
    u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]])
}

#[inline(never)]
fn sort(text: &[u8]) -> u32 {
    let mut words = [&text[..0]; TEXT_BYTES / 4];
    words.iter_mut().zip(text.split(|byte| *byte == b' ')).for_each(|(slot, word)| *slot = word);
    words.sort_unstable();
    words[words.len() / 2].len() as u32
}
