//! The text of Linux's `/proc/kallsyms` and `System.map`, and of `nm`.

/// The address, whether it is code, and the name of each symbol in `text`. Lines of another form
/// are passed over, and so are the zeros that the kernel shows in place of hidden addresses.
pub fn parse(text: &[u8]) -> impl Iterator<Item = (u64, bool, &[u8])> {
    text.split(|byte| matches!(byte, b'\n' | b'\r')).filter_map(|line| {
        let (address, rest) = first_word(line)?;
        let address = u64::from_str_radix(std::str::from_utf8(address).ok()?, 16).ok()?;
        // With -S, nm puts the size before the type.
        let is_size = |word: &[u8]| word.len() >= 8 && word.iter().all(u8::is_ascii_hexdigit);
        let (word, rest) = first_word(rest)?;
        let ([kind], rest) = (if is_size(word) { first_word(rest)? } else { (word, rest) }) else {
            return None;
        };
        (address != 0).then_some((address, b"tTwW".contains(kind), name(rest)?))
    })
}

/// With all that follows it.
fn first_word(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.trim_ascii_start();
    let len = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    (len != 0).then(|| text.split_at(len))
}

/// A demangled name has spaces. A module follows a name after a tab, which a terminal makes spaces.
fn name(text: &[u8]) -> Option<&[u8]> {
    let (word, rest) = first_word(text)?;
    let is_module = matches!(rest.trim_ascii(), [b'[', name @ .., b']'] if !name.contains(&b' '));
    let whole = text.trim_ascii_start().split(|byte| *byte == b'\t').next()?.trim_ascii_end();
    Some(if is_module { word } else { whole })
}

/// Of names for one address the lowest wins: `_text` and its kind share theirs with a function.
pub fn rank(name: &[u8]) -> u8 {
    name.iter().take_while(|byte| **byte == b'_').take(8).count() as u8
}
