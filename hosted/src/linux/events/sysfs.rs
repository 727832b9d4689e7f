//! What the kernel says in sysfs and tracefs about its PMUs, tracepoints and CPUs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::text::values::cpu_list;

pub struct Sysfs {
    pub devices: PathBuf,
    pub tracing: Vec<PathBuf>,
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

fn names_in(folder: impl AsRef<Path>) -> BTreeSet<String> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

fn cpus(which: &str) -> Result<BTreeSet<u32>> {
    let path = format!("/sys/devices/system/cpu/{which}");
    cpu_list(&text(&path).with_context(|| format!("cannot read {path}; is sysfs mounted?"))?)
}

pub fn online_cpus() -> Result<BTreeSet<u32>> {
    cpus("online")
}

pub fn present_cpus() -> Result<BTreeSet<u32>> {
    cpus("present")
}

/// The number in `/proc/sys/kernel/perf_event_NAME`.
pub fn setting(name: &str) -> Option<i64> {
    text(format!("/proc/sys/kernel/perf_event_{name}"))?.parse().ok()
}

impl Default for Sysfs {
    fn default() -> Self {
        let tracing = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].map(Into::into).into();
        Self { devices: "/sys/bus/event_source/devices".into(), tracing }
    }
}

impl Sysfs {
    pub fn pmus(&self) -> BTreeSet<String> {
        names_in(&self.devices)
    }

    /// A file of `pmu`, such as `type`, `format/umask` or `caps/branches`.
    pub fn read(&self, pmu: &str, file: &str) -> Option<String> {
        text(self.devices.join(pmu).join(file))
    }

    pub fn number(&self, pmu: &str) -> Option<u32> {
        self.read(pmu, "type")?.parse().ok()
    }

    /// The CPUs that `pmu` has to be opened on, if not all.
    pub fn cpus_of(&self, pmu: &str) -> Option<BTreeSet<u32>> {
        cpu_list(&self.read(pmu, "cpumask").or_else(|| self.read(pmu, "cpus"))?).ok()
    }

    /// The PMUs that serve only some cores, with those cores.
    pub fn core_pmus(&self) -> Vec<(u32, BTreeSet<u32>)> {
        self.pmus()
            .iter()
            .filter_map(|pmu| Some((self.number(pmu)?, cpu_list(&self.read(pmu, "cpus")?).ok()?)))
            .collect()
    }

    pub fn terms_of(&self, pmu: &str) -> BTreeSet<String> {
        names_in(self.devices.join(pmu).join("format"))
    }

    /// Files such as `energy.scale` only say more about an event.
    pub fn events_of(&self, pmu: &str) -> BTreeSet<String> {
        names_in(self.devices.join(pmu).join("events"))
            .into_iter()
            .filter(|name| !name.contains('.'))
            .collect()
    }

    fn tracepoint_folder(&self) -> Result<PathBuf> {
        let folders = || self.tracing.iter().map(|root| root.join("events"));
        if let Some(readable) = folders().find(|folder| fs::read_dir(folder).is_ok()) {
            return Ok(readable);
        }
        if folders()
            .next()
            .and_then(|folder| fs::read_dir(folder).err())
            .is_some_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
        {
            bail!("no permission to read tracefs; tracepoints need root");
        }
        bail!("tracefs is not mounted; run `mount -t tracefs tracefs /sys/kernel/tracing`")
    }

    pub fn tracepoints(&self) -> Vec<String> {
        let Ok(folder) = self.tracepoint_folder() else { return Vec::new() };
        let of_system = |system: String| {
            let events = names_in(folder.join(&system))
                .into_iter()
                .filter(|event| event != "enable" && event != "filter");
            events.map(move |event| format!("{system}:{event}"))
        };
        names_in(&folder).into_iter().flat_map(of_system).collect()
    }

    /// `None` if there is no such tracepoint.
    pub fn tracepoint_format(&self, system: &str, event: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(self.tracepoint_folder()?.join(system).join(event).join("format")) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                bail!("no permission to read tracefs; tracepoints need root")
            }
            format => Ok(format.ok()),
        }
    }
}
