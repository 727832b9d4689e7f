//! Reads QEMU's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// Whether the program at `path` is a QEMU that emulates a whole machine, to judge by its name.
pub fn is_qemu(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.starts_with("qemu-system-") || ["qemu-kvm", "kvm"].contains(&name)
}

/// One of QEMU's options, with the word that follows it. That is its value or, after an option that
/// takes none, a disk image.
pub struct Setting<'a> {
    /// With no dash. It is empty for a disk image that follows another option's value.
    pub name: &'a str,
    pub value: Option<&'a OsStr>,
}

/// The options among `words`. QEMU takes them with one dash or two.
pub fn settings(words: &[OsString]) -> impl Iterator<Item = Setting<'_>> {
    fn name_of(word: &OsStr) -> Option<&str> {
        let name = word.to_str()?.strip_prefix('-')?;
        Some(name.strip_prefix('-').unwrap_or(name))
    }
    let mut words = words.iter().map(OsString::as_os_str).peekable();
    std::iter::from_fn(move || {
        let word = words.next()?;
        let Some(name) = name_of(word) else {
            return Some(Setting { name: "", value: Some(word) });
        };
        let takes_any_text = ["append", "name"].contains(&name);
        Some(Setting { name, value: words.next_if(|it| takes_any_text || name_of(it).is_none()) })
    })
}

impl Setting<'_> {
    /// The value's parts, each with its key if it is `KEY=VALUE`. Two commas stand for one.
    pub fn properties(&self) -> Vec<(Option<String>, OsString)> {
        let (mut parts, mut part) = (Vec::new(), Vec::new());
        let mut bytes = self.value.unwrap_or_default().as_bytes().iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            match byte == b',' && bytes.next_if_eq(&b',').is_none() {
                true => parts.push(std::mem::take(&mut part)),
                false => part.push(byte),
            }
        }
        let with_key = |part: Vec<u8>| match part.iter().position(|byte| *byte == b'=') {
            Some(at) => {
                let key = String::from_utf8_lossy(&part[..at]).into();
                (Some(key), OsStr::from_bytes(&part[at + 1..]).into())
            }
            None => (None, OsString::from_vec(part)),
        };
        parts.into_iter().chain([part]).filter(|part| !part.is_empty()).map(with_key).collect()
    }
}

/// `text` as one part of an option's value.
pub fn escaped(text: impl AsRef<OsStr>) -> OsString {
    let pieces: Vec<_> = text.as_ref().as_bytes().split(|byte| *byte == b',').collect();
    OsString::from_vec(pieces.join(&b",,"[..]))
}

/// The file that the last `-kernel` gives, which is the one that counts.
pub fn kernel_of(command: &[OsString]) -> Option<&Path> {
    settings(command).filter(|setting| setting.name == "kernel").last()?.value.map(Path::new)
}

/// False if QEMU only answers a question, as it does for `-M help`.
pub fn runs_a_guest(arguments: &[OsString]) -> bool {
    const QUESTIONS: &str = "h help version audio-help dump-vmstate";
    const WITH_HELP: &str = "M machine accel cpu device object chardev netdev nic net drive \
                             display vga vnc audio audiodev soundhw tpmdev d trace L";
    let is_among = |names: &str, name| names.split(' ').any(|known| known == name);
    let (mut is_empty_board, mut has_cpu) = (false, false);
    for setting in settings(arguments) {
        let is_machine = matches!(setting.name, "M" | "machine");
        if is_among(QUESTIONS, setting.name) {
            return false;
        }
        has_cpu |= setting.name == "cpu";
        for (key, value) in setting.properties() {
            let may_ask = matches!(key.as_deref(), None | Some("type" | "model" | "format"));
            if may_ask && (value == "help" || value == "?") && is_among(WITH_HELP, setting.name)
                || is_machine && key.as_deref() == Some("dumpdtb")
            {
                return false;
            }
            if is_machine && may_ask {
                is_empty_board = value == "none";
            }
        }
    }
    !is_empty_board || has_cpu
}

#[cfg(test)]
pub fn words(line: &str) -> Vec<OsString> {
    line.split_whitespace().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_told_from_a_guest() {
        for line in [
            "-help",
            "--version",
            "-M help",
            "-machine virt,help",
            "-M virt -cpu ?",
            "-nographic -device virtio-blk-device,help",
            "-nic model=help",
            "-M virt -machine dumpdtb=virt.dtb -kernel k",
            "-M none -qmp stdio",
        ] {
            assert!(!runs_a_guest(&words(line)), "{line}");
        }
        for line in [
            "",
            "-kernel help",
            "-append -h",
            "-append help",
            "-drive file=help",
            "-drive file=a,,help",
            "-M none -cpu rv64",
            "-M none -M virt",
        ] {
            assert!(runs_a_guest(&words(line)), "{line}");
        }
    }

    #[test]
    fn the_last_kernel_counts() {
        let command = words("qemu -kernel a -S --kernel b -append -kernel c");
        assert_eq!(kernel_of(&command), Some(Path::new("b")));
    }
}
