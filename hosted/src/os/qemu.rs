//! Reads and extends QEMU's command line.

use std::ffi::OsString;
use std::path::Path;

/// QEMU takes its options with one dash or two.
fn is_option(word: &OsString, name: &str) -> bool {
    word.to_str().and_then(|word| word.strip_prefix("--").or(word.strip_prefix('-'))) == Some(name)
}

/// The position of the value of the last option called `name`, which is the one that counts.
fn value_of(command: &[OsString], name: &str) -> Option<usize> {
    command.windows(2).rposition(|pair| is_option(&pair[0], name)).map(|option| option + 1)
}

/// The file that `-kernel` gives.
pub fn kernel_of(command: &[OsString]) -> Option<&Path> {
    value_of(command, "kernel").map(|at| Path::new(&command[at]))
}

/// The command with a GDB stub on `socket`, and with its guest held until that lets it go.
pub fn with_stub(command: &[OsString], socket: &Path) -> Vec<OsString> {
    let mut words = command.to_vec();
    // Otherwise the guest's semihosting calls would come to the stub's client.
    if let Some(at) = value_of(command, "semihosting-config") {
        words[at].push(",target=native");
    } else if command.iter().any(|word| is_option(word, "semihosting")) {
        words.extend(["-semihosting-config", "target=native"].map(Into::into));
    }
    let path = socket.to_string_lossy().replace(',', ",,");
    let device = format!("socket,id=perfmon-gdb,path={path},server=on,wait=off");
    words.extend(["-S", "-chardev", &device, "-gdb", "chardev:perfmon-gdb"].map(Into::into));
    words
}
