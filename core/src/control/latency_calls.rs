//! The calls for spans, waits and the kernel's own events, on a [`Profiler`] and a [`Controller`].

use super::controller::Controller;
use super::profiler::Profiler;
use crate::cpu::Leaving;
use crate::error::Error;
use crate::format::event::Label;
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::Unwind;

macro_rules! calls {
    () => {
        /// Names `label` with up to 128 bytes, in this trace and in later ones. It is stored as
        /// [`name_task`](Self::name_task) says.
        pub fn declare_label(&self, label: Label, name: &str) -> Result<(), Error> {
            self.engine(0)?.declare_label(label, name)
        }

        /// Says that the task that runs on `cpu` enters a span, such as the system call `number`.
        ///
        /// Spans nest, and follow their task across switches and CPUs. Any context may make this
        /// call and the four below. One that interrupts another call for `cpu` is counted as lost.
        #[inline]
        pub fn begin_span(&self, cpu: usize, label: Label, number: u32) {
            let _ = self.engine(cpu).map(|engine| engine.span(cpu, label, Some(number)));
        }

        /// Ends the innermost span of `label` of the task that runs on `cpu`.
        #[inline]
        pub fn end_span(&self, cpu: usize, label: Label) {
            let _ = self.engine(cpu).map(|engine| engine.span(cpu, label, None));
        }

        /// Says why the task that runs on `cpu` leaves it at the next
        /// [`switch_task`](Self::switch_task). Its wait is charged to `site`, which is usually
        /// [`Context::here`].
        ///
        /// Call it before anything can [wake](Self::wake_task) the task.
        #[inline]
        pub fn leave_cpu<U: Unwind>(&self, cpu: usize, why: Leaving, site: Context<U>) {
            let _ =
                self.engine(cpu).map(|engine| engine.leave_cpu(cpu, why, &site.with_any_stack()));
        }

        /// Says that the blocked `task` can run again. `cpu` is the caller's.
        pub fn wake_task(&self, cpu: usize, task: u64) {
            let _ = self.engine(cpu).map(|engine| engine.wake_task(cpu, task));
        }

        /// Adds `weight` to the kernel's [own](crate::Event::Own) event `label`, if that is being
        /// collected. One call in each period's weight is sampled, with its `site` and its `key`,
        /// which may be a lock's address or an allocation's size class.
        #[inline]
        pub fn count_event<U: Unwind>(
            &self,
            cpu: usize,
            label: Label,
            weight: u64,
            key: u64,
            site: Context<U>,
        ) {
            if let Ok(engine) = self.engine(cpu) {
                engine.count_event(cpu, label, weight, key, &site.with_any_stack());
            }
        }
    };
}

impl Profiler {
    calls!();
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    calls!();
}
