//! The calls that a [`Profiler`] and a [`Controller`] both have. Each only finds its engine.

use core::ops::Range;

use super::controller::Controller;
use super::hardware_check::HardwareCheck;
use super::names::ImageFile;
use super::profiler::Profiler;
use super::self_test::Fault;
use crate::config::Config;
use crate::error::Error;
use crate::format::record::Properties;
use crate::format::stream::Format;
use crate::source::driver::Pmu;

macro_rules! calls {
    () => {
        /// Whether the source works on `cpu`.
        pub fn is_supported(&self, cpu: usize) -> bool {
            self.properties(cpu).is_ok()
        }

        /// What the source can do on `cpu`, or why it can do nothing.
        pub fn properties(&self, cpu: usize) -> Result<Properties, Error> {
            self.engine(cpu)?.properties(cpu)
        }

        /// What [`create`](Self::create) was last given.
        pub fn config(&self) -> Option<Config> {
            self.engine(0).ok()?.buffers().config()
        }

        /// Probes `cpu`, empties its buffer and starts collecting on it.
        ///
        /// In [`BufferMode::Stream`](crate::BufferMode) the buffer is not emptied, as with
        /// [`resume`](Self::resume).
        ///
        /// # Errors
        /// If `cpu` is started already, or cannot collect what [`create`](Self::create) was given.
        pub fn start(&self, cpu: usize) -> Result<(), Error> {
            self.engine(cpu)?.start(cpu, false)
        }

        /// Like [`start`](Self::start), but keeps `cpu`'s records and adds to its totals. Use it
        /// when a CPU comes back online, or to leave a stretch out of the profile.
        pub fn resume(&self, cpu: usize) -> Result<(), Error> {
            self.engine(cpu)?.start(cpu, true)
        }

        /// Stops collecting on `cpu` and records its totals. It does nothing if `cpu` is stopped.
        /// If it interrupts another call for `cpu`, it takes effect as that call returns.
        pub fn stop(&self, cpu: usize) {
            let _ = self.engine(cpu).map(|engine| engine.stop(cpu));
        }

        /// Whether `cpu` is collecting. Any CPU may ask.
        #[doc(alias = "started")]
        pub fn is_started(&self, cpu: usize) -> bool {
            self.engine(cpu).is_ok_and(|engine| engine.buffers().is_started(cpu))
        }

        /// Starts `cpu`, which is the caller's, and asks every other CPU to start at its next
        /// [`poll`](Self::poll).
        ///
        /// # Errors
        /// As for [`start`](Self::start). No other CPU is then asked.
        pub fn start_all(&self, cpu: usize) -> Result<(), Error> {
            self.engine(cpu)?.start_all(cpu)
        }

        /// Stops `cpu`, which is the caller's, and asks every other CPU to stop at its next sample
        /// or [`poll`](Self::poll). All have their totals once
        /// [`is_collecting`](Self::is_collecting) is false.
        ///
        /// # Errors
        /// Why a CPU could not obey [`start_all`](Self::start_all), if one could not.
        pub fn stop_all(&self, cpu: usize) -> Result<(), Error> {
            self.engine(cpu)?.stop_all(cpu)
        }

        /// Starts or stops `cpu` if another CPU has asked for that. Call it from the handler of an
        /// IPI that follows each request or, in a kernel without IPIs, from the timer's handler.
        pub fn poll(&self, cpu: usize) {
            let _ = self.engine(cpu).map(|engine| engine.poll(cpu));
        }

        /// Whether any CPU is collecting.
        pub fn is_collecting(&self) -> bool {
            self.engine(0)
                .is_ok_and(|engine| engine.buffers().rings().any(|ring| ring.is_running()))
        }

        /// How many bytes of `cpu`'s buffer hold no record.
        pub fn space_available(&self, cpu: usize) -> usize {
            self.engine(cpu).map_or(0, |engine| engine.buffers().space_available(cpu))
        }

        /// Says that `task` runs on `cpu` from now on. Call it from the scheduler, started or not.
        ///
        /// Samples then carry their task, and each task gets exact counts. `u64::MAX` means no
        /// task. If it interrupts another call for `cpu`, it takes effect as that call returns.
        pub fn switch_task(&self, cpu: usize, task: u64) {
            let _ = self.engine(cpu).map(|engine| engine.switch_task(cpu, task));
        }

        /// Marks this moment on `cpu` with up to 128 bytes of `text`. Any context may call it.
        pub fn marker(&self, cpu: usize, text: &str) {
            let _ = self.engine(cpu).map(|engine| engine.marker(cpu, text));
        }

        /// Records a reading of a value of the kernel's own, such as its free pages. Any context
        /// may call it.
        pub fn gauge(&self, cpu: usize, name: &str, value: i64) {
            let _ = self.engine(cpu).map(|engine| engine.gauge(cpu, name, value));
        }

        /// Names `task` with up to 128 bytes, from now on and in later traces.
        ///
        /// Names go into a catalog under a spin lock. So call this and the other functions that
        /// return [`Error::CatalogFull`], and [`exit`](Self::exit), with preemption off, and never
        /// from an interrupt that may land inside one of them. When live names fill the catalog,
        /// more go into the buffer of `cpu`, the caller's, and last only as long as its records do.
        ///
        /// # Errors
        /// [`Error::CatalogFull`] if neither has room. The task is then unnamed.
        pub fn name_task(&self, cpu: usize, task: u64, name: &str) -> Result<(), Error> {
            self.engine(cpu)?.name_task(cpu, task, name)
        }

        /// Says that the ELF file `name` is loaded at `range`, with its lowest segment first.
        ///
        /// `space` is a user program's [address space](crate::Context::space), or `None` for a
        /// module of the kernel. `build_id` may be empty. It is stored as
        /// [`name_task`](Self::name_task) says.
        pub fn declare_image(
            &self,
            cpu: usize,
            space: Option<u64>,
            range: Range<u64>,
            name: &str,
            build_id: &[u8],
        ) -> Result<(), Error> {
            self.engine(cpu)?.declare_image(cpu, space, &ImageFile { range, name, build_id })
        }

        /// Says that `parent` has created the task `child`, which has its name. With `spaces`, the
        /// parent's and the child's address space, the child's has the images of the parent's.
        /// Without, it is a thread.
        ///
        /// Call it before the child runs, started or not. It is stored as
        /// [`name_task`](Self::name_task) says.
        pub fn fork(
            &self,
            cpu: usize,
            parent: u64,
            child: u64,
            spaces: Option<[u64; 2]>,
        ) -> Result<(), Error> {
            self.engine(cpu)?.fork(cpu, [parent, child], spaces)
        }

        /// Says that `task` runs the program `name` from now on, and is called by the last part of
        /// that name. The address space `space` loses its images, and has that program at `range`,
        /// as with [`declare_image`](Self::declare_image).
        pub fn exec(
            &self,
            cpu: usize,
            task: u64,
            space: u64,
            name: &str,
            range: Range<u64>,
            build_id: &[u8],
        ) -> Result<(), Error> {
            self.engine(cpu)?.exec(cpu, task, space, &ImageFile { range, name, build_id })
        }

        /// Says that `task` has run for the last time, that the address space `space` is freed, or
        /// both. Their numbers may then be used again, and their room in the catalog is.
        pub fn exit(&self, cpu: usize, task: Option<u64>, space: Option<u64>) {
            let _ = self.engine(cpu).map(|engine| engine.exit(cpu, task, space));
        }

        /// Says that the kernel runs `task` when it has nothing to do. Each CPU may have its own.
        pub fn declare_idle(&self, task: u64) -> Result<(), Error> {
            self.engine(0)?.declare_idle(task)
        }

        /// Says that kernel text is mapped a second time at `range`, as vectors or a trampoline
        /// may be. `link_address` is the address that the kernel's file gives its start.
        pub fn declare_alias(&self, range: Range<u64>, link_address: u64) -> Result<(), Error> {
            self.engine(0)?.declare_alias(range, link_address)
        }

        /// Says that the kernel runs `load_bias` bytes above the addresses that it was linked at,
        /// and gives its GNU build id, which may be empty.
        pub fn declare_kernel(&self, load_bias: u64, build_id: &[u8]) -> Result<(), Error> {
            self.engine(0)?.declare_kernel(load_bias, build_id)
        }

        /// Sends the whole trace to `sink` as a stream, one packet or line in each call.
        ///
        /// It waits for no lock and no other CPU, so a panic handler can dump a flight recorder
        /// with it. A CPU that has not stopped has no totals. While two other calls are sending
        /// the trace, a third sends nothing.
        pub fn write_trace(&self, format: Format, mut sink: impl FnMut(&[u8])) {
            self.send_trace(format, &mut sink);
        }

        /// It is not generic, so that it is compiled with this crate's optimisation level.
        fn send_trace(&self, format: Format, sink: &mut dyn FnMut(&[u8])) {
            let _ = self.engine(0).map(|engine| engine.buffers().write_trace(format, sink));
        }

        /// [`write_trace`](Self::write_trace) in [`Format::Text`], for a console that takes
        /// strings. Each line ends with its line feed.
        pub fn write_text(&self, mut sink: impl FnMut(&str)) {
            self.send_trace(Format::Text, &mut |line| {
                sink(str::from_utf8(line).unwrap_or_default())
            });
        }

        /// Checks on `cpu` that counting, the interrupt and, if the handler gives any, call stacks
        /// work, and names the first that does not.
        ///
        /// Call it with interrupts enabled, before [`create`](Self::create): it discards the last
        /// trace and its configuration. It takes three samples' time, or up to a second to find a
        /// fault. [`self_test_masking`](Self::self_test_masking) also finds out whether masked
        /// code is seen.
        pub fn self_test(&self, cpu: usize) -> Result<(), Fault> {
            self.engine(cpu)?.self_test(cpu)
        }

        /// Like [`self_test`](Self::self_test), and then checks that code which masks interrupts
        /// is sampled. If it is not, a profile gives its time to the code that unmasks them.
        ///
        /// `with_interrupts_masked` runs its argument with interrupts masked in the kernel's own
        /// way, as its spin locks do.
        pub fn self_test_masking(
            &self,
            cpu: usize,
            mut with_interrupts_masked: impl FnMut(&mut dyn FnMut()),
        ) -> Result<(), Fault> {
            self.test_masking(cpu, &mut with_interrupts_masked)
        }

        /// Checks the PMU of `cpu` against `known_loop`, which is the driver's function of that
        /// name: its counts, its samples and, if it has any, its last branches.
        ///
        /// Call it as you would [`self_test`](Self::self_test), and print the result.
        pub fn check_hardware(
            &self,
            cpu: usize,
            known_loop: extern "C" fn(usize),
        ) -> HardwareCheck {
            match self.engine(cpu) {
                Ok(engine) => engine.check_hardware(cpu, known_loop),
                Err(error) => HardwareCheck(Err(error)),
            }
        }

        fn test_masking(
            &self,
            cpu: usize,
            masked: &mut dyn FnMut(&mut dyn FnMut()),
        ) -> Result<(), Fault> {
            let engine = self.engine(cpu)?;
            engine.self_test(cpu)?;
            engine.self_test_masking(cpu, masked)
        }
    };
}

impl Profiler {
    calls!();
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    calls!();
}
