//! Follows CPUs that go offline and come online. Events on a whole CPU do not survive that.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use anyhow::Result;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::events::online_cpus;
use super::groups::{CpuEvents, Groups, Prepared};
use super::open::Tasks;

pub enum Change {
    /// With its events, which are stopped.
    Offline(u32, CpuEvents),
    Online(u32),
}

/// The kernel's messages show even a short absence. A container gets none, and there a change is
/// seen only if it lasts until the next look at sysfs.
pub struct Hotplug(Option<OwnedFd>);

impl Hotplug {
    /// Call it before the events are opened, so that no change falls in between.
    pub fn watch(tasks: &Tasks) -> Self {
        let listen = || {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = rustix::net::socket_with(
                AddressFamily::NETLINK,
                SocketType::DGRAM,
                flags,
                Some(KOBJECT_UEVENT),
            )
            .ok()?;
            rustix::net::bind(&socket, &SocketAddrNetlink::new(0, 1)).ok().map(|()| socket)
        };
        Self((*tasks == Tasks::All).then(listen).flatten())
    }

    fn went_offline(&self) -> BTreeSet<u32> {
        let mut message = [0; 2048];
        let next = || {
            let (len, _) =
                rustix::net::recv(self.0.as_ref()?, &mut message, RecvFlags::empty()).ok()?;
            let number = crate::formats::perf::fields::until_nul(&message[..len])
                .strip_prefix(b"offline@/devices/system/cpu/cpu");
            Some(number.and_then(|number| std::str::from_utf8(number).ok()?.parse().ok()))
        };
        std::iter::from_fn(next).flatten().collect()
    }

    /// Brings `groups` into line with the CPUs that are online now.
    pub fn follow(&self, groups: &mut Groups) -> Result<Vec<Change>> {
        if groups.target.tasks != Tasks::All {
            return Ok(Vec::new());
        }
        let (mut gone, mut online) = (self.went_offline(), online_cpus()?);
        online.retain(|cpu| groups.target.cpus.as_ref().is_none_or(|chosen| chosen.contains(cpu)));
        gone.extend(groups.online.keys().flatten().filter(|cpu| !online.contains(cpu)));
        let mut changes: Vec<_> = gone
            .into_iter()
            .filter_map(|cpu| Some(Change::Offline(cpu, groups.take_offline(cpu)?)))
            .collect();
        for cpu in online {
            if groups.online.contains_key(&Some(cpu)) {
                continue;
            }
            match groups.prepare(Some(cpu)) {
                Ok(Prepared::Ready(events)) => {
                    groups.bring_online(Some(cpu), events)?;
                    changes.push(Change::Online(cpu));
                }
                // sysfs shows a CPU a moment before its PMU is up. The next look tries again.
                Ok(Prepared::Offline) => {}
                Err(error) if error.downcast_ref() == Some(&super::open::Absent) => {}
                Err(error) => return Err(error.context(format!("CPU {cpu} came online"))),
            }
        }
        Ok(changes)
    }
}
