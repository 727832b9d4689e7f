//! The calls into KVM's PMU, as `qemu-tests/kvm/vcpu.c` exports them.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::OnceLock;

use libloading::Library;
use perfmon_qemu_tests::kvm::{Vendor, compile};

#[repr(C)]
pub struct Setup {
    /// CPUID leaf 0xA or 0x80000022.
    pub pmu_leaf: [u32; 4],
    pub capabilities: u64,
    pub enabled: bool,
    pub core_counters: bool,
    pub version_2: bool,
    pub masks_entry: bool,
}

/// What the counters were given to count, the NMIs sent, and the warnings in the host's log.
#[repr(C)]
pub struct Tally {
    pub cycles: u64,
    pub instructions: u64,
    pub nmis: u32,
    pub complaints: u32,
}

type Machine = *mut c_void;
type Access = unsafe extern "C" fn(Machine, u32, &mut u64) -> bool;

struct Calls {
    new: unsafe extern "C" fn(&Setup) -> Machine,
    free: unsafe extern "C" fn(Machine),
    run: unsafe extern "C" fn(Machine, &mut u64) -> bool,
    read_msr: Access,
    write_msr: Access,
    read_pmc: Access,
    write_entry: unsafe extern "C" fn(Machine, u32),
    tally: unsafe extern "C" fn(Machine) -> Tally,
}

impl Calls {
    fn load(vendor: Vendor) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = compile(vendor, folder.path()).unwrap_or_else(|error| panic!("{error:#}"));
        // SAFETY: the library sets up only its own variables, is never unloaded, and defines each
        // function with the type of its field.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path).unwrap()));
            Self {
                new: *library.get(b"machine_new").unwrap(),
                free: *library.get(b"machine_free").unwrap(),
                run: *library.get(b"machine_run").unwrap(),
                read_msr: *library.get(b"machine_read_msr").unwrap(),
                write_msr: *library.get(b"machine_write_msr").unwrap(),
                read_pmc: *library.get(b"machine_read_pmc").unwrap(),
                write_entry: *library.get(b"machine_write_entry").unwrap(),
                tally: *library.get(b"machine_tally").unwrap(),
            }
        }
    }
}

/// A vCPU's PMU. An access gives `None` for a general protection fault.
pub struct Vcpu {
    calls: &'static Calls,
    machine: Machine,
}

macro_rules! call {
    ($vcpu:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: the machine lives until the drop, and cannot leave its thread.
        unsafe { ($vcpu.calls.$name)($vcpu.machine $(, $argument)*) }
    };
}

impl Vcpu {
    pub fn new(vendor: Vendor, setup: &Setup) -> Self {
        static CALLS: [OnceLock<Calls>; 2] = [const { OnceLock::new() }; 2];
        let calls = CALLS[vendor as usize].get_or_init(|| Calls::load(vendor));
        // SAFETY: `Setup` has the layout of the C structure, which is only read.
        Self { calls, machine: unsafe { (calls.new)(setup) } }
    }

    /// Takes what it ran off `cycles`, and says whether an overflow made the guest exit.
    pub fn run(&self, cycles: &mut u64) -> bool {
        call!(self.run(cycles))
    }

    pub fn read_msr(&self, msr: u32) -> Option<u64> {
        let mut value = 0;
        call!(self.read_msr(msr, &mut value)).then_some(value)
    }

    pub fn write_msr(&self, msr: u32, mut value: u64) -> Option<()> {
        call!(self.write_msr(msr, &mut value)).then_some(())
    }

    pub fn read_pmc(&self, index: u32) -> Option<u64> {
        let mut value = 0;
        call!(self.read_pmc(index, &mut value)).then_some(value)
    }

    /// Writes the local APIC's entry for the PMU.
    pub fn write_entry(&self, entry: u32) {
        call!(self.write_entry(entry))
    }

    pub fn tally(&self) -> Tally {
        call!(self.tally())
    }
}

impl Drop for Vcpu {
    fn drop(&mut self) {
        call!(self.free())
    }
}
