//! The one place where QEMU's arguments are changed.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::os::qemu::{Setting, escaped, settings};
use crate::text::tell;

/// What QEMU is given so that its guest can be profiled.
pub enum Instrument {
    /// Its guest is not profiled.
    None,
    /// A GDB stub on the line, with the guest held until that lets it go.
    Stub,
    /// The plugin, with this value of `-plugin`.
    Plugin(OsString),
}

/// A character device that connects to `socket`, and whose name is `perfmon`.
fn line_to(socket: &Path) -> [OsString; 2] {
    let mut device = OsString::from("socket,id=perfmon,path=");
    device.push(escaped(socket));
    ["-chardev".into(), device]
}

/// Where the QEMU on the line `socket` tells of events, if it has been given that.
pub fn events_socket(socket: &Path) -> PathBuf {
    socket.with_extension("qmp")
}

/// Whether it opens a window, or serves one.
fn has_display(arguments: &[OsString]) -> bool {
    let hides = |it: &Setting<'_>| {
        it.name == "nographic" || it.name == "display" && it.value == Some("none".as_ref())
    };
    let serves = |it: &Setting<'_>| matches!(it.name, "vnc" | "spice");
    settings(arguments).any(|it| serves(&it)) || !settings(arguments).any(|it| hides(&it))
}

fn may_outlast_guest(arguments: &[OsString]) -> bool {
    settings(arguments).any(|it| matches!(it.name, "no-shutdown" | "action" | "watchdog-action"))
}

/// It is in a file, because `-mon` would take the user's own monitor and Ctrl-A from the console.
fn monitor_for_events(socket: &Path) -> std::io::Result<[OsString; 4]> {
    let file = socket.with_extension("cfg");
    std::fs::write(&file, "[mon]\nchardev = \"perfmon-events\"\nmode = \"control\"\n")?;
    let mut device = OsString::from("socket,id=perfmon-events,server=on,wait=off,path=");
    device.push(escaped(events_socket(socket)));
    Ok(["-chardev".into(), device, "-readconfig".into(), file.into()])
}

/// The launcher's `arguments`, with a line to `socket` and with the `instrument`.
pub fn instrumented(
    arguments: &[OsString],
    socket: &Path,
    instrument: Instrument,
) -> Vec<OsString> {
    let mut words = [arguments, &line_to(socket)].concat();
    match instrument {
        Instrument::None => {}
        Instrument::Plugin(value) => words.extend(["-plugin".into(), value]),
        Instrument::Stub => {
            // Otherwise the guest's semihosting calls would come to the stub's client.
            let is_config = |word: &OsString| word.as_bytes().ends_with(b"-semihosting-config");
            if let Some(option) = arguments.windows(2).rposition(|pair| is_config(&pair[0])) {
                words[option + 1].push(",target=native");
            } else if settings(arguments).any(|setting| setting.name == "semihosting") {
                words.extend(["-semihosting-config", "target=native"].map(Into::into));
            }
            if has_display(arguments) {
                tell("QEMU drops the keys and mouse events that its display gets during a pause");
            }
            if may_outlast_guest(arguments) {
                words.extend(monitor_for_events(socket).into_iter().flatten());
            }
            words.extend(["-S", "-gdb", "chardev:perfmon"].map(Into::into));
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use crate::os::qemu::words;

    #[test]
    fn a_display_is_told_from_a_console() {
        let lines = ["", "-display sdl", "-nographic -vnc :1", "-nographic", "--display none"];
        assert_eq!(
            lines.map(|it| super::has_display(&words(it))),
            [true, true, true, false, false]
        );
    }
}
