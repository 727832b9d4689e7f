//! The system call, its ioctls and its shared memory: all that is `unsafe` here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapRaw;
use perf_event_open_sys::{bindings, ioctls};
use rustix::io::Errno;

use super::ring::RingMemory;
use crate::formats::perf::Attr;
use crate::formats::perf::fields::{Fields, Reading};

/// An open event.
pub struct EventFile {
    file: File,
    read_format: u64,
}

fn checked(result: i32) -> Result<i32, Errno> {
    if result < 0 {
        Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}

/// Whether a filter answers the system call. The kernel itself refuses unknown flags as invalid,
/// before it looks at any permission.
pub fn is_filtered() -> bool {
    let (no_attr, unknown_flags) = (std::ptr::null_mut(), !0);
    // SAFETY: the kernel checks the pointer, if it gets that far.
    checked(unsafe { perf_event_open_sys::perf_event_open(no_attr, 0, -1, -1, unknown_flags) })
        != Err(Errno::INVAL)
}

impl EventFile {
    /// `task` is 0 for this thread and -1 for all. With no `cpu` it follows the task.
    pub fn open(
        attr: &Attr,
        task: i32,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> Result<Self, Errno> {
        let mut attr = Attr { size: size_of::<Attr>() as u32, ..*attr };
        let (cpu, leader) =
            (cpu.map_or(-1, |cpu| cpu as i32), leader.map_or(-1, |leader| leader.file.as_raw_fd()));
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `Attr` is the start of the kernel's structure, which it reads as far as `size`.
        let fd = checked(unsafe {
            perf_event_open_sys::perf_event_open((&raw mut attr).cast(), task, cpu, leader, flags)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self { file: unsafe { File::from_raw_fd(fd) }, read_format: attr.read_format })
    }

    pub fn id(&self) -> Result<u64, Errno> {
        let mut id = 0;
        // SAFETY: the kernel writes one 64-bit number there.
        checked(unsafe { ioctls::ID(self.file.as_raw_fd(), &raw mut id) })?;
        Ok(id)
    }

    /// Starts or stops it, with its group and its copies in child tasks.
    pub fn set_enabled(&self, enabled: bool) -> Result<(), Errno> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer.
        checked(unsafe { request(self.file.as_raw_fd(), 0) }).map(drop)
    }

    pub fn send_records_to(&self, owner: &Self) -> Result<(), Errno> {
        // SAFETY: the request takes a descriptor.
        checked(unsafe { ioctls::SET_OUTPUT(self.file.as_raw_fd(), owner.file.as_raw_fd()) })
            .map(drop)
    }

    /// Its own counter. A pinned event that lost its place reads as nothing.
    pub fn read(&self) -> io::Result<Reading> {
        let (mut bytes, mut own) = ([0; 2048], None);
        let len = (&self.file).read(&mut bytes)?;
        Fields(&bytes[..len]).readings(self.read_format, |reading| _ = own.get_or_insert(reading));
        Ok(own.unwrap_or_default())
    }

    /// Maps a ring of `pages` pages, a power of two.
    pub fn map(&self, pages: usize) -> io::Result<Mapping> {
        let page = rustix::param::page_size();
        Ok(Mapping {
            memory: memmap2::MmapOptions::new().len((pages + 1) * page).map_raw(&self.file)?,
            page,
        })
    }
}

impl AsFd for EventFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// A page of positions, and then the ring.
pub struct Mapping {
    memory: MmapRaw,
    page: usize,
}

impl Mapping {
    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both offsets are of aligned words in the first page, which the kernel accesses
        // atomically too.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    fn tail(&self) -> &AtomicU64 {
        self.position(std::mem::offset_of!(bindings::perf_event_mmap_page, data_tail))
    }
}

impl RingMemory for Mapping {
    fn unread(&self) -> [&[u8]; 2] {
        let head = self
            .position(std::mem::offset_of!(bindings::perf_event_mmap_page, data_head))
            .load(Ordering::Acquire);
        let ranges = super::ring::ranges(
            self.tail().load(Ordering::Relaxed),
            head,
            self.memory.len() - self.page,
        );
        // SAFETY: the ranges lie within the ring. The kernel has finished these bytes, and leaves
        // them alone until the tail moves, which takes `&mut self`.
        ranges.map(|range| unsafe {
            std::slice::from_raw_parts(
                self.memory.as_ptr().add(self.page + range.start),
                range.len(),
            )
        })
    }

    fn consume(&mut self, len: usize) {
        self.tail().fetch_add(len as u64, Ordering::Release);
    }
}
