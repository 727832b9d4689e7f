//! QEMU's plugin interface in versions 1 to 7, behind safe calls.
//!
//! Each function is looked up by name, so that one build loads into every release.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use crate::channel::PAGE_BYTES;

type Opaque = *mut c_void;
/// Takes the CPU's index, and the data that it was registered with.
pub type OnRun = extern "C" fn(c_uint, usize);
/// Takes the CPU's index, what the access was like, its virtual address, and the data.
pub type OnAccess = extern "C" fn(c_uint, Access, u64, usize);

const READS_REGISTERS: c_int = 1;
const LOADS_AND_STORES: c_int = 3;
const ADD: c_int = 0;
const INTERRUPT: c_int = 1;
const EXCEPTION: c_int = 2;

unsafe extern "C" {
    fn dlsym(handle: Opaque, name: *const c_char) -> Opaque;
}

/// What QEMU says of itself when it loads a plugin.
#[repr(C)]
pub struct Info {
    pub target: *const c_char,
    _oldest_api: c_int,
    pub api: c_int,
    pub is_system: bool,
    _first_cpus: c_int,
    pub max_cpus: c_int,
}

/// Only QEMU makes one, and it holds during the callback that is given it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Access(u32);

/// A block that is being translated.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Translation<'a>(Opaque, PhantomData<&'a ()>);

/// One of its instructions.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Translated<'a>(Opaque, PhantomData<&'a ()>);

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Register(usize);

/// A word that QEMU keeps for each CPU.
#[repr(C)]
#[derive(Clone, Copy)]
struct Entry {
    scoreboard: usize,
    offset: usize,
}

/// GLib's arrays.
#[repr(C)]
struct Array {
    data: *const u8,
    len: c_uint,
}

/// What the plugin does when QEMU calls.
pub trait Hooks {
    fn translate(block: Translation<'_>);
    fn trap(cpu: u32, is_interrupt: bool);
}

/// # Safety
/// `F` is a pointer to a function with the signature that `name` has.
unsafe fn find<F>(name: &CStr) -> Option<F> {
    let everywhere = if cfg!(target_os = "macos") { -2isize as Opaque } else { null_mut() };
    // SAFETY: the name ends in a zero, and the caller vouches for the type.
    unsafe { std::mem::transmute_copy(&dlsym(everywhere, name.as_ptr())) }
}

/// Declares a struct of QEMU's functions, and how to find them all.
macro_rules! functions {
    ($name:ident { $($field:ident = $symbol:literal ($($takes:ty),*) $(-> $gives:ty)?;)* }) => {
        struct $name {
            $($field: unsafe extern "C" fn($($takes),*) $(-> $gives)?,)*
        }

        impl $name {
            fn find() -> Option<Self> {
                // SAFETY: these are the signatures in the versions for which each struct is made.
                unsafe { Some(Self { $($field: find($symbol)?,)* }) }
            }
        }
    };
}

functions!(Common {
    on_translation = c"qemu_plugin_register_vcpu_tb_trans_cb"(u64, *const (), Opaque);
    instructions = c"qemu_plugin_tb_n_insns"(Opaque) -> usize;
    instruction = c"qemu_plugin_tb_get_insn"(Opaque, usize) -> Opaque;
    address = c"qemu_plugin_insn_vaddr"(Opaque) -> u64;
    in_host = c"qemu_plugin_insn_haddr"(Opaque) -> *const u8;
    size = c"qemu_plugin_insn_size"(Opaque) -> usize;
    on_block = c"qemu_plugin_register_vcpu_tb_exec_cb"(Opaque, OnRun, c_int, usize);
    on_instruction = c"qemu_plugin_register_vcpu_insn_exec_cb"(Opaque, OnRun, c_int, usize);
    on_access = c"qemu_plugin_register_vcpu_mem_cb"(Opaque, OnAccess, c_int, c_int, usize);
    size_shift = c"qemu_plugin_mem_size_shift"(Access) -> c_uint;
    is_store = c"qemu_plugin_mem_is_store"(Access) -> bool;
    look_up = c"qemu_plugin_get_hwaddr"(Access, u64) -> Opaque;
    is_device = c"qemu_plugin_hwaddr_is_io"(Opaque) -> bool;
    physical = c"qemu_plugin_hwaddr_phys_addr"(Opaque) -> u64;
});

functions!(OnlyIn1 {
    add_before = c"qemu_plugin_register_vcpu_insn_exec_inline"(Opaque, c_int, *mut u64, u64);
    add_on_access = c"qemu_plugin_register_vcpu_mem_inline"(Opaque, c_int, c_int, *mut u64, u64);
});

functions!(From2 {
    new_scoreboard = c"qemu_plugin_scoreboard_new"(usize) -> usize;
    find_entry = c"qemu_plugin_scoreboard_find"(usize, c_uint) -> *mut u64;
    add_before = c"qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu"(Opaque, c_int, Entry, u64);
    add_on_access = c"qemu_plugin_register_vcpu_mem_inline_per_vcpu"(Opaque, c_int, c_int, Entry, u64);
    registers = c"qemu_plugin_get_registers"() -> *mut Array;
    read_register = c"qemu_plugin_read_register"(Register, *mut Array);
    element_size = c"g_array_get_element_size"(*mut Array) -> c_uint;
    new_bytes = c"g_byte_array_new"() -> *mut Array;
    resize_bytes = c"g_byte_array_set_size"(*mut Array, c_uint);
});

functions!(Before3 { bytes = c"qemu_plugin_insn_data"(Opaque) -> *const u8; });
functions!(From3 { copy = c"qemu_plugin_insn_data"(Opaque, *mut u8, usize) -> usize; });
functions!(From7 {
    on_trap = c"qemu_plugin_register_vcpu_discon_cb"(u64, c_int, extern "C" fn(c_uint, c_int), Opaque);
});

enum Bytes {
    Lent(Before3),
    Copied(From3),
}

/// Where the code that QEMU generates adds up a CPU's progress.
enum Progress {
    /// One word for all CPUs, at this address.
    Word(OnlyIn1, usize),
    Scoreboard(From2, Entry),
    /// Version 1 has no word for each CPU, so CPUs that run at once need callbacks.
    Nowhere,
}

/// What an access reached.
pub enum Reached {
    Memory(u64),
    Device,
    /// QEMU keeps no translation of a page whose parts are protected differently.
    Unknown,
}

pub struct Qemu {
    common: Common,
    bytes: Bytes,
    progress: Progress,
    traps: Option<From7>,
}

impl Qemu {
    /// `None` if a function of version `api` is missing.
    pub fn new(api: u32, is_parallel: bool) -> Option<Self> {
        let progress = match api {
            1 if is_parallel => Progress::Nowhere,
            1 => Progress::Word(OnlyIn1::find()?, Box::into_raw(Box::new(0u64)) as usize),
            _ => {
                let calls = From2::find()?;
                // SAFETY: it takes any size. A cache line or two keeps the CPUs apart.
                let scoreboard = unsafe { (calls.new_scoreboard)(128) };
                Progress::Scoreboard(calls, Entry { scoreboard, offset: 0 })
            }
        };
        let bytes =
            if api < 3 { Bytes::Lent(Before3::find()?) } else { Bytes::Copied(From3::find()?) };
        let traps = if api < 7 { None } else { Some(From7::find()?) };
        Some(Self { common: Common::find()?, bytes, progress, traps })
    }

    pub fn reads_registers(&self) -> bool {
        matches!(self.progress, Progress::Scoreboard(..))
    }

    pub fn tells_traps(&self) -> bool {
        self.traps.is_some()
    }

    /// `id` is the one that the plugin was installed with.
    pub fn hook<H: Hooks>(&self, id: u64) {
        extern "C" fn with_id<H: Hooks>(_: u64, block: Translation<'_>) {
            H::translate(block);
        }
        extern "C" fn without_id<H: Hooks>(block: Translation<'_>) {
            H::translate(block);
        }
        extern "C" fn trap<H: Hooks>(cpu: c_uint, kind: c_int) {
            H::trap(cpu, kind == INTERRUPT);
        }
        // SAFETY: from version 7 on, callbacks take no id. Arguments after theirs are ignored.
        unsafe {
            let Some(calls) = &self.traps else {
                return (self.common.on_translation)(id, with_id::<H> as _, null_mut());
            };
            (self.common.on_translation)(id, without_id::<H> as _, null_mut());
            (calls.on_trap)(id, INTERRUPT | EXCEPTION, trap::<H>, null_mut());
        }
    }

    /// Each instruction, with its address and bytes.
    pub fn instructions<'a>(&self, block: Translation<'a>) -> Vec<(Translated<'a>, u64, Vec<u8>)> {
        // SAFETY: the block is being translated, the index is below its count, and an instruction
        // has as many bytes as its size says.
        unsafe {
            let each = (0..(self.common.instructions)(block.0)).map(|index| {
                let instruction = (self.common.instruction)(block.0, index);
                let mut bytes = vec![0; (self.common.size)(instruction)];
                let (to, len) = (bytes.as_mut_ptr(), bytes.len());
                match &self.bytes {
                    Bytes::Lent(_) if len == 0 => {}
                    Bytes::Lent(calls) => (calls.bytes)(instruction).copy_to(to, len),
                    Bytes::Copied(calls) => drop((calls.copy)(instruction, to, len)),
                }
                (Translated(instruction, PhantomData), (self.common.address)(instruction), bytes)
            });
            each.collect()
        }
    }

    /// What the page of the instruction `at` holds now, unless that is a device's.
    pub fn page_of(&self, at: Translated<'_>) -> Option<[u8; PAGE_BYTES]> {
        // SAFETY: its block is being translated. The host's page around a byte of guest memory is
        // mapped, and is at least this large. Other CPUs may write to it, so the read is volatile.
        unsafe {
            let (host, offset) =
                ((self.common.in_host)(at.0), (self.common.address)(at.0) as usize % PAGE_BYTES);
            let is_memory = !host.is_null() && host as usize % PAGE_BYTES == offset;
            is_memory.then(|| {
                let (mut page, words) = ([0; PAGE_BYTES], host.sub(offset).cast::<u64>());
                for (index, chunk) in page.as_chunks_mut().0.iter_mut().enumerate() {
                    *chunk = words.add(index).read_volatile().to_ne_bytes();
                }
                page
            })
        }
    }

    /// The callback may read registers.
    pub fn on_block(&self, block: Translation<'_>, callback: OnRun, data: usize) {
        // SAFETY: the block is being translated.
        unsafe { (self.common.on_block)(block.0, callback, READS_REGISTERS, data) }
    }

    /// It is called before the instruction.
    pub fn on_instruction(&self, at: Translated<'_>, callback: OnRun, reads: bool, data: usize) {
        // SAFETY: its block is being translated.
        unsafe { (self.common.on_instruction)(at.0, callback, reads.into(), data) }
    }

    /// It is called after each load and store. QEMU 7.2 cannot be asked for only one of them.
    pub fn on_access(&self, at: Translated<'_>, callback: OnAccess, data: usize) {
        // SAFETY: its block is being translated.
        unsafe { (self.common.on_access)(at.0, callback, 0, LOADS_AND_STORES, data) }
    }

    /// Adds to the progress before the instruction, by `callback` if there is no other way.
    pub fn add_before(&self, at: Translated<'_>, amount: u64, callback: OnRun) {
        // SAFETY: its block is being translated, and the word is never freed.
        unsafe {
            match &self.progress {
                Progress::Word(calls, word) => (calls.add_before)(at.0, ADD, *word as _, amount),
                Progress::Scoreboard(calls, entry) => (calls.add_before)(at.0, ADD, *entry, amount),
                Progress::Nowhere => self.on_instruction(at, callback, false, amount as usize),
            }
        }
    }

    /// The same after each of its accesses.
    pub fn add_on_access(&self, at: Translated<'_>, amount: u64, callback: OnAccess) {
        let all = LOADS_AND_STORES;
        // SAFETY: as above.
        unsafe {
            match &self.progress {
                Progress::Word(calls, word) => {
                    (calls.add_on_access)(at.0, all, ADD, *word as _, amount)
                }
                Progress::Scoreboard(calls, entry) => {
                    (calls.add_on_access)(at.0, all, ADD, *entry, amount)
                }
                Progress::Nowhere => self.on_access(at, callback, amount as usize),
            }
        }
    }

    /// What has been added since the last call.
    ///
    /// # Safety
    /// The caller is a callback on the thread of `cpu`, and that CPU runs on it alone.
    #[inline]
    pub unsafe fn take_progress(&self, cpu: u32) -> u64 {
        // SAFETY: only this thread's generated code adds to the word, and that is not running.
        unsafe {
            match &self.progress {
                Progress::Word(_, word) => (*word as *mut u64).replace(0),
                // The scoreboard moves when a CPU is added, so the address cannot be kept.
                Progress::Scoreboard(calls, entry) => {
                    (calls.find_entry)(entry.scoreboard, cpu).replace(0)
                }
                Progress::Nowhere => 0,
            }
        }
    }

    #[inline]
    pub fn bytes_of(&self, access: Access) -> u64 {
        // SAFETY: it only looks at the number.
        1 << (unsafe { (self.common.size_shift)(access) } & 7)
    }

    #[inline]
    pub fn is_store(&self, access: Access) -> bool {
        // SAFETY: it only looks at the number.
        unsafe { (self.common.is_store)(access) }
    }

    /// In QEMU 6.2 to 8.2, which keep it below the size. `None` in an older one.
    pub fn mmu_index(&self, access: Access) -> Option<u32> {
        (1 << (access.0 >> 4 & 7) == self.bytes_of(access)).then_some(access.0 & 15)
    }

    #[inline]
    pub fn reached(&self, access: Access, address: u64) -> Reached {
        // SAFETY: an access is only had in its callback. A device's address is not asked for,
        // since QEMU 7.2 may then follow a stale pointer.
        unsafe {
            match (self.common.look_up)(access, address) {
                found if found.is_null() => Reached::Unknown,
                found if (self.common.is_device)(found) => Reached::Device,
                found => Reached::Memory((self.common.physical)(found)),
            }
        }
    }

    /// The running CPU's registers that have one of each list of `names`.
    ///
    /// # Safety
    /// This and [`Registers::read`] are called only in callbacks that may read registers.
    pub unsafe fn registers(&'static self, names: &[&[&str]]) -> Option<Registers> {
        let Progress::Scoreboard(calls, _) = &self.progress else { return None };
        // SAFETY: each element begins with a handle and a name, in every version.
        unsafe {
            let all = (calls.registers)();
            let size = (calls.element_size)(all) as usize;
            let elements = (0..(*all).len as usize).map(|index| (*all).data.add(index * size));
            let named = |wanted: &&str| {
                let pairs = elements.clone().map(|element| element.cast::<[usize; 2]>().read());
                let mut found = pairs
                    .filter(|[_, name]| CStr::from_ptr(*name as _).to_bytes() == wanted.as_bytes());
                found.next().map(|[handle, _]| Register(handle))
            };
            let handles =
                names.iter().map(|names| names.iter().find_map(named)).collect::<Option<_>>()?;
            Some(Registers { calls, handles, buffer: (calls.new_bytes)() })
        }
    }
}

pub struct Registers {
    calls: &'static From2,
    handles: Vec<Register>,
    buffer: *mut Array,
}

impl Registers {
    pub fn read(&mut self, index: usize) -> u64 {
        let Some(handle) = self.handles.get(index) else { return 0 };
        // SAFETY: the handle is this CPU's, and the buffer is this value's own.
        let bytes = unsafe {
            (self.calls.resize_bytes)(self.buffer, 0);
            (self.calls.read_register)(*handle, self.buffer);
            match (*self.buffer).len {
                0 => &[],
                len => std::slice::from_raw_parts((*self.buffer).data, len as usize),
            }
        };
        bytes.iter().take(8).rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
    }
}
