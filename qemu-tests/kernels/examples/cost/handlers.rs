//! Links every feature into the handlers, through both handles, for their disassembly.

use core::hint::black_box;

use board::Trap;
use perfmon_core::{Config, Controller, OrTimer, Profiler, Storage};

#[cfg(target_arch = "aarch64")]
mod driver {
    pub type Driver = perfmon_pmu_arm::Arm;
    // SAFETY: QEMU has no BRBE, and no firmware to trap it.
    pub const DRIVER: Driver = unsafe { board::source().allow_last_branches() };
}

#[cfg(target_arch = "riscv64")]
mod driver {
    pub type Driver = board::Source;
    pub const DRIVER: Driver = board::machine_mode_source();
}

#[cfg(target_arch = "x86_64")]
mod driver {
    pub type Driver = perfmon_pmu_x86::X86;
    pub const DRIVER: Driver = board::pmu();
}

use driver::{DRIVER, Driver};

static STORAGE: Storage<OrTimer<Driver>, 4, 256> = Storage::new();
static CONTROLLER: Controller<OrTimer<Driver>, 4, 256> =
    Controller::new(OrTimer::new(DRIVER), &STORAGE);
static PROFILER: Profiler = Profiler::new();

/// Defines a handler that is linked, but never called.
macro_rules! handlers {
    ($($name:ident: $handle:ident.$call:ident,)*) => {
        $(
            #[unsafe(no_mangle)]
            fn $name(trap: &Trap) {
                $handle.$call(board::cpu(), trap.context().stack(crate::callers(trap)));
            }
        )*
        const HANDLERS: &[fn(&Trap)] = &[$($name),*];
    };
}

handlers! {
    controller_interrupt: CONTROLLER.interrupt,
    controller_tick: CONTROLLER.tick,
    profiler_interrupt: PROFILER.interrupt,
    profiler_tick: PROFILER.tick,
}

pub fn main() -> board::Verdict {
    let config = Config::new();
    let (config, _) = black_box((&config, HANDLERS));
    CONTROLLER.create(256, config)?;
    CONTROLLER.start(0)?;
    PROFILER.lend(OrTimer::new(DRIVER), 4, board::spare_memory())?;
    PROFILER.create(config)?;
    PROFILER.start(0)
}
