//! The text of Linux's `/proc/kallsyms` and `System.map`.

/// The address, whether it is code, and the name of each symbol in `text`. Lines of another form
/// are passed over, and so are the zeros that the kernel shows in place of hidden addresses.
pub fn parse(text: &[u8]) -> impl Iterator<Item = (u64, bool, &[u8])> {
    text.split(|byte| matches!(byte, b'\n' | b'\r')).filter_map(|line| {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let address = u64::from_str_radix(std::str::from_utf8(words.next()?).ok()?, 16).ok()?;
        let [kind] = words.next()? else { return None };
        (address != 0).then_some((address, b"tTwW".contains(kind), words.next()?))
    })
}

/// Of names for one address the lowest wins: `_text` and its kind share theirs with a function.
pub fn rank(name: &[u8]) -> u8 {
    name.iter().take_while(|byte| **byte == b'_').take(8).count() as u8
}
