//! The bytes of packets.

use anyhow::{Result, ensure};

const MAX_BYTES: usize = 1 << 20;
const TOO_LONG: &str = "it sends a packet of over 1 MiB";

pub const ACKNOWLEDGEMENT: u8 = b'+';
pub const REFUSAL: u8 = b'-';
pub const INTERRUPT: u8 = 3;

/// What a stub sends.
#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    Packet(Vec<u8>),
    /// A packet with a wrong checksum.
    Damaged,
    /// It wants our last packet again.
    Refusal,
    Acknowledgement,
    /// None is asked for, and OpenOCD sends them to show that it is alive.
    Notification,
    Garbage,
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

pub fn framed(request: &str) -> Vec<u8> {
    format!("${request}#{:02x}", checksum(request.as_bytes())).into()
}

/// The item that `bytes` start with and its length, once it is whole.
pub fn first(bytes: &[u8]) -> Result<Option<(Item, usize)>> {
    let rest = match bytes {
        [] => return Ok(None),
        [ACKNOWLEDGEMENT, ..] => return Ok(Some((Item::Acknowledgement, 1))),
        [REFUSAL, ..] => return Ok(Some((Item::Refusal, 1))),
        [b'$' | b'%', rest @ ..] => rest,
        _ => return Ok(Some((Item::Garbage, 0))),
    };
    let Some(end) = memchr::memchr(b'#', rest).filter(|end| end + 3 <= rest.len()) else {
        ensure!(rest.len() <= MAX_BYTES, TOO_LONG);
        return Ok(None);
    };
    let (body, sum) = (&rest[..end], &rest[end + 1..end + 3]);
    let item = match bytes[0] {
        b'%' => Item::Notification,
        _ if hex::decode(sum) != Ok(vec![checksum(body)]) => Item::Damaged,
        _ => Item::Packet(expanded(body)?),
    };
    Ok(Some((item, end + 4)))
}

/// A star repeats the byte before it, 29 times fewer than the byte after it says.
fn expanded(mut body: &[u8]) -> Result<Vec<u8>> {
    let mut all = Vec::with_capacity(body.len());
    while let Some(star) = memchr::memchr(b'*', body) {
        all.extend(&body[..star]);
        let (Some(&byte), Some(count @ 29..)) = (all.last(), body.get(star + 1)) else {
            anyhow::bail!("its answer has a malformed run");
        };
        all.resize(all.len() + usize::from(count - 29), byte);
        ensure!(all.len() <= MAX_BYTES, TOO_LONG);
        body = &body[star + 2..];
    }
    all.extend(body);
    Ok(all)
}

/// The bytes of a reply that is not in hexadecimal.
pub fn unescaped(body: &[u8]) -> impl Iterator<Item = u8> {
    let mut bytes = body.iter().copied();
    std::iter::from_fn(move || match bytes.next()? {
        b'}' => Some(bytes.next()? ^ 0x20),
        byte => Some(byte),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples are those of GDB's manual.
    #[test]
    fn runs_are_expanded() {
        for (sent, meant) in [("0* ", "0000"), ("0*\"00", "00000000"), ("a**b", "aaaaaaaaaaaaaab")]
        {
            let packet = framed(sent);
            assert_eq!(first(&packet).unwrap(), Some((Item::Packet(meant.into()), packet.len())));
        }
        assert!(first(&framed("*0")).is_err() && first(&framed("0*")).is_err());
    }
}
