//! Cuts a kernel's text to size.

const MAX_TEXT: usize = 128;
const MAX_BUILD_ID: usize = 64;

/// At most [`MAX_TEXT`] bytes of `text`, ending on a character.
pub(super) fn clip(text: &str) -> &[u8] {
    text.as_bytes().get(..text.floor_char_boundary(MAX_TEXT)).unwrap_or_default()
}

pub(super) fn clip_build_id(build_id: &[u8]) -> &[u8] {
    build_id.get(..MAX_BUILD_ID).unwrap_or(build_id)
}
