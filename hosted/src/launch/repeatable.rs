//! Changes QEMU's arguments so that every run of its guest is the same.

use std::ffi::{OsStr, OsString};

use crate::os::qemu::{escaped, settings};

/// The guest's calendar starts here.
const DATE: &str = "base=2020-01-01T00:00:00,clock=vm";

fn option(name: &str, value: Option<&OsStr>) -> impl Iterator<Item = OsString> {
    (!name.is_empty()).then(|| format!("-{name}").into()).into_iter().chain(value.map(Into::into))
}

/// `arguments` for the emulator, with no choice of accelerator, thread or clock.
pub fn emulated(arguments: &[OsString]) -> Vec<OsString> {
    let mut words = Vec::new();
    for setting in settings(arguments) {
        let mut parts = setting.properties();
        match setting.name {
            "accel" | "icount" | "rtc" => continue,
            // What follows it is a disk.
            "enable-kvm" => words.extend(setting.value.map(Into::into)),
            "M" | "machine" | "cpu" => {
                parts.retain(|(key, _)| {
                    !matches!(
                        key.as_deref(),
                        Some("accel" | "kernel-irqchip" | "kernel_irqchip" | "migratable")
                    )
                });
                let parts = parts.into_iter().map(|(key, value)| {
                    let value = if value == "host" { "max".into() } else { escaped(value) };
                    OsString::from_iter(
                        key.map(|key| format!("{key}=").into()).into_iter().chain([value]),
                    )
                });
                let value = parts.collect::<Vec<_>>().join(OsStr::new(","));
                words.extend(option(setting.name, Some(&value)).filter(|_| !value.is_empty()));
            }
            name => words.extend(option(name, setting.value)),
        }
    }
    words.extend(["-accel", "tcg", "-rtc", DATE].map(Into::into));
    if settings(arguments).all(|setting| setting.name != "seed") {
        words.extend(["-seed", "1"].map(Into::into));
    }
    words
}

/// The option that makes the guest's clock count instructions, at the rate in `arguments` if they fix one.
pub fn counted_clock(arguments: &[OsString]) -> [OsString; 2] {
    let given = settings(arguments).filter(|it| it.name == "icount").flat_map(|it| it.properties());
    let shifts = given.filter(|(key, _)| key.as_ref().is_none_or(|key| key == "shift"));
    let shift = shifts.filter_map(|(_, value)| value.to_str()?.parse::<u8>().ok()).last();
    ["-icount".into(), format!("shift={},sleep=off", shift.unwrap_or(0)).into()]
}

/// What in `arguments` still makes runs differ.
pub fn what_varies(arguments: &[OsString]) -> Vec<&'static str> {
    let mut causes = Vec::new();
    for setting in settings(arguments) {
        let parts = setting.properties();
        let has =
            |text: &str| parts.iter().any(|(_, value)| value.to_string_lossy().starts_with(text));
        causes.extend(match setting.name {
            "drive" if has("pflash") => None,
            "" | "drive" | "blockdev" | "hda" | "hdb" | "hdc" | "hdd" | "cdrom" | "fda" | "sd"
            | "virtfs" | "fsdev" => {
                Some("a disk answers in the host's time, so code that waits for it varies")
            }
            "netdev" | "nic" | "net" if !has("none") => {
                Some("the network answers in the host's time")
            }
            "device" if has("virtio-rng") => Some("virtio-rng gives the host's random numbers"),
            _ => None,
        });
    }
    causes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::qemu::words;

    #[test]
    fn a_guest_for_kvm_is_emulated_with_a_fixed_clock() {
        let given = words(
            "-enable-kvm os.img -M q35,accel=kvm:tcg -machine kernel-irqchip=on -cpu host,+x2apic \
             -accel kvm -icount 3 -rtc base=utc -nographic -append -accel",
        );
        let rest = "-nographic -append -accel -accel tcg -rtc";
        let emulated_words =
            words(&format!("os.img -M q35 -cpu max,+x2apic {rest} {DATE} -seed 1"));
        assert_eq!(emulated(&given), emulated_words);
        assert_eq!(counted_clock(&given)[1], "shift=3,sleep=off");
        assert_eq!(counted_clock(&words("-icount shift=auto"))[1], "shift=0,sleep=off");
        assert_eq!(what_varies(&emulated_words).len(), 1);
        assert!(what_varies(&words("-nic none -drive if=pflash,file=fw -kernel k")).is_empty());
    }
}
