//! What has to hold on every CPU of every architecture.

use std::cell::Cell;

use perfmon_core::{Config, Context, Event, Flags};
use perfmon_models::x86::chips;
use perfmon_models::{Model, other_events};

use crate::on_every_pmu;
use crate::rig::{self, config, instructions, leak};

#[test]
fn each_period_gives_one_sample_whatever_the_width_and_number_of_counters() {
    on_every_pmu!(|rig| {
        rig.start(&config(&[
            (Event::Instructions, 1000, Flags::PC),
            (Event::Cycles, 0, Flags::empty()),
        ]));
        rig.run(1005, 100);
        assert_eq!(rig.finish(0).weights, [1000; 100]);
        assert_eq!((rig.finish(0).total, rig.finish(1).total), (100_500, 201_000));
        assert_eq!(*rig.claims.borrow(), [true; 100]);
    });
}

#[test]
fn junk_in_the_registers_gives_no_stray_interrupt_or_sample() {
    on_every_pmu!(|rig| {
        rig.model.soil();
        rig.start(&config(&[
            (Event::Cycles, 20_000, Flags::PC),
            (Event::Instructions, 0, Flags::empty()),
        ]));
        rig.run(350, 100);
        assert_eq!(rig.finish(0).weights, [20_000; 3]);
        assert_eq!((rig.finish(1).total, rig.claims.borrow().len()), (35_000, 3));
        assert!(rig.model.is_quiet());
    });
}

#[test]
fn a_period_or_total_beyond_the_counter_is_kept() {
    on_every_pmu!(|rig| {
        rig.start(&config(&[
            (Event::Raw(0x40), 4_000_000_000, Flags::PC),
            (Event::Raw(0x44), 0, Flags::empty()),
        ]));
        // More than 40 bits hold, in steps that a 32-bit counter can follow.
        rig.run(2400, 500_000_000);
        assert_eq!(rig.finish(0).weights, [4_000_000_000; 300]);
        assert_eq!(
            (rig.finish(0).total, rig.finish(1).total),
            (1_200_000_000_000, 1_200_000_000_000)
        );
    });
}

#[test]
fn totals_are_exact_with_events_and_interrupts_at_every_register_access() {
    for (rate, events) in [(40, 7), (257, 31), (1000, 1)] {
        on_every_pmu!(|rig| {
            rig.disturb(events);
            rig.start(&instructions(rate));
            for task in 0..60 {
                rig.run(3, 17);
                rig.profiler.switch_task(0, task);
                rig.profiler.marker(0, "turn");
            }
            let collected = rig.finish(0);
            assert_eq!(collected.total, rig.model.counted_instructions());
            // Stop may find a last period, whose interrupt has not come or counts as lost.
            let unsampled = collected.total - collected.weights.iter().sum::<u64>();
            assert!(
                unsampled < 2 * u64::from(rate) + 4 * events,
                "{unsampled} events have no sample"
            );
            assert_eq!(collected.markers, 60);
            rig.assert_every_interrupt_was_claimed();
        });
    }
}

#[test]
fn a_late_interrupt_gives_one_sample_that_weighs_every_period() {
    on_every_pmu!(|rig| {
        rig.start(&instructions(1000));
        for skid in [1300, 3500, 199, 1, 1000] {
            rig.run(1, skid);
        }
        let collected = rig.finish(0);
        assert_eq!((collected.weights, collected.total), (vec![1000, 3000, 1000, 1000], 6000));
    });
}

#[test]
fn simultaneous_overflows_are_each_served_once() {
    on_every_pmu!(|rig| {
        rig.start(&config(&[
            (Event::Instructions, 1000, Flags::PC),
            (Event::Cycles, 4000, Flags::PC),
        ]));
        rig.run(100, 100);
        assert_eq!((rig.finish(0).weights, rig.finish(1).weights), (vec![1000; 10], vec![4000; 5]));
        rig.assert_every_interrupt_was_claimed();
    });
}

#[test]
fn an_overflow_on_the_way_into_the_handler_is_served_too() {
    for rate in [2002, 2004] {
        on_every_pmu!(|rig| {
            rig.start(&config(&[
                (Event::Instructions, 1000, Flags::PC),
                (Event::Cycles, rate, Flags::PC),
            ]));
            rig.disturb(1);
            rig.run(40, 100);
            let (cycles, rate) = (rig.finish(1), u64::from(rate));
            assert_eq!(cycles.weights, vec![rate; (cycles.total / rate) as usize]);
            assert_eq!(rig.finish(0).weights, [1000; 4]);
            rig.assert_every_interrupt_was_claimed();
        });
    }
}

#[test]
fn a_period_shorter_than_the_handler_is_throttled() {
    on_every_pmu!(|rig| {
        let config = Config::with_event(Event::Instructions, 32, Flags::PC).unwrap();
        // Entering and leaving the handler alone take more than a period.
        rig.disturb(40);
        rig.start(&config);
        rig.run(1000, 1000);
        let collected = rig.finish(0);
        assert!(
            collected.throttles.iter().any(|factor| *factor >= 256),
            "{:?}",
            collected.throttles
        );
        assert_eq!(collected.total, rig.model.counted_instructions());
        assert!(collected.total - collected.weights.iter().sum::<u64>() < 50_000);
    });
}

#[test]
fn slow_register_accesses_leave_the_work_a_third_of_the_time() {
    const WORK: u64 = 20_000_000;
    const ACCESS: u64 = 5000;
    for rate in [100, 1000, 10_000] {
        on_every_pmu!(|rig| {
            let flags = Flags::PC | Flags::OS;
            rig.start(&Config::with_event(Event::Instructions, rate, flags).unwrap());
            // As in a trap to a hypervisor, time passes and the counter stands still.
            rig.model.hook().set(Some(leak(|| rig.model.retire(ACCESS, true))));
            rig.run(WORK / 2000, 2000);
            let overhead = ACCESS * rig.model.hook().accesses();
            assert!(overhead < 2 * WORK, "{overhead} ticks at a rate of {rate}");
            assert_eq!(rig.finish(0).total, WORK);
        });
    }
}

#[test]
fn sampling_goes_on_after_a_lost_interrupt() {
    for by_tick in [true, false] {
        on_every_pmu!(|rig| {
            rig.start(&instructions(1000));
            rig.model.retire(1000, false);
            assert!(rig.model.take_interrupt());
            for task in 0..2 {
                rig.model.retire(1000, false);
                match by_tick {
                    true => drop(rig.profiler.tick(0, Context::new(0))),
                    false => rig.profiler.switch_task(0, task),
                }
                rig.model.return_from_exception();
            }
            // A level has to fall too, for a controller that sees only its edges.
            assert!(!rig.model.take_interrupt());
            rig.run(30, 100);
            let collected = rig.finish(0);
            assert_eq!((collected.weights, collected.total), (vec![3000, 1000, 1000, 1000], 6000));
        });
    }
}

#[test]
fn sampling_goes_on_after_a_lost_interrupt_while_events_take_turns() {
    let mut events = vec![(Event::Instructions, 1000, Flags::PC)];
    events.extend((0x40..0x4c).map(|code| (Event::Raw(code), 0, Flags::empty())));
    let mut config = config(&events);
    config.set_multiplexing(true);
    on_every_pmu!(|rig| {
        rig.start(&config);
        rig.model.retire(1000, false);
        assert!(rig.model.take_interrupt());
        for _ in 0..100 {
            rig.profiler.tick(0, Context::new(0));
            rig.model.return_from_exception();
            rig.run(1, 1000);
        }
        let collected = rig.finish(0);
        assert!(collected.total > 10_000);
        assert_eq!(collected.weights.iter().sum::<u64>(), collected.total);
    });
}

#[test]
fn a_tick_leaves_an_interrupt_that_is_on_its_way_alone() {
    on_every_pmu!(|rig| {
        rig.start(&instructions(1000));
        for _ in 0..5 {
            rig.model.retire(1000, false);
            rig.profiler.tick(0, Context::new(0));
            rig.take_interrupts();
        }
        assert_eq!(rig.finish(0).weights, [1000; 5]);
        assert_eq!(*rig.claims.borrow(), [true; 5]);
    });
}

#[test]
fn a_stuck_flag_does_not_keep_the_handler() {
    let rig = rig::x86(chips::SKYLAKE);
    rig.start(&instructions(1000));
    rig.model.state.borrow_mut().stuck = 1 << 32;
    rig.run(30, 100);
    assert_eq!(rig.finish(0).weights, [1000; 3]);

    // On Arm the line stays up, until the controller gives the interrupt up.
    let rig = rig::arm(perfmon_models::arm::A53);
    rig.start(&Config::with_event(Event::Cycles, 100_000, Flags::PC).unwrap());
    rig.model.state.borrow_mut().stuck = 1 << 31;
    rig.run(10, 100);
    let collected = rig.finish(0);
    assert_eq!(
        (collected.throttles.last(), collected.weights.len(), collected.total),
        (Some(&0), 0, 2000)
    );
}

#[test]
fn an_overflow_at_any_step_of_stop_leaves_the_pmu_stopped_and_is_accounted_for() {
    for step in 0..12 {
        on_every_pmu!(|rig| {
            rig.start(&instructions(1000));
            rig.run(1, 999);
            let steps_left = Cell::new(step);
            // The event comes while the counter still runs, and its interrupt some steps later.
            rig.model.hook().set(Some(leak(move || {
                if steps_left.get() == step {
                    rig.model.retire(1, false);
                }
                if steps_left.replace(steps_left.get() - 1) == 0 {
                    rig.take_interrupts();
                    rig.model.retire(5, false);
                }
            })));
            let collected = rig.finish(0);
            assert!(rig.model.is_quiet());
            rig.run(10, 1000);
            assert_eq!(collected.total, rig.model.counted_instructions());
            // Two accesses pause any PMU.
            assert!(step < 2 || collected.total == 1000, "the interrupt restarted the counter");
            rig.assert_every_interrupt_was_claimed();
            assert!(
                collected.lost == 0 && (step > 0 || collected.weights == [1000]),
                "{collected:?}"
            );
        });
    }
}

#[test]
fn the_next_owner_of_a_counter_finds_no_stale_overflow() {
    on_every_pmu!(|rig| {
        rig.start(&instructions(1000));
        rig.model.retire(1500, false);
        rig.finish(0);
        assert!(rig.model.is_quiet());
        rig.start(&config(&[(Event::Raw(0x40), 1000, Flags::PC)]));
        rig.run(9, 100);
        assert_eq!(rig.finish(0).weights, [0_u64; 0]);
    });
}

#[test]
fn each_privilege_level_is_counted_alone() {
    for (flags, expected) in [(Flags::OS, 100), (Flags::USER, 20), (Flags::empty(), 120)] {
        on_every_pmu!(|rig| {
            rig.model.soil();
            rig.start(&config(&[(Event::Instructions, 0, flags), (Event::Cycles, 0, flags)]));
            rig.model.retire(100, false);
            rig.model.retire(20, true);
            assert_eq!((rig.finish(0).total, rig.finish(1).total), (expected, 2 * expected));
        });
    }
}

#[test]
fn an_interrupt_that_is_not_ours_is_not_claimed() {
    on_every_pmu!(|rig| {
        assert!(!rig.interrupt());
        rig.start(&config(&[
            (Event::Instructions, 6_000_000, Flags::PC),
            (Event::Cycles, 0, Flags::empty()),
        ]));
        // On AMD, one that comes just after a sample may be that sample's own.
        rig.run(1, 300_000);
        for _ in 0..20 {
            rig.run(2, 300_000);
            assert!(!rig.interrupt());
        }
        assert_eq!((rig.finish(0).weights, rig.finish(1).weights), (vec![6_000_000; 2], vec![]));
        assert!(!rig.interrupt());
    });
}

#[test]
fn twelve_events_that_take_turns_are_estimated() {
    let codes = 0x40..0x4c;
    let mut config = config(
        &codes.clone().map(|code| (Event::Raw(code), 0, Flags::empty())).collect::<Vec<_>>(),
    );
    assert!(
        rig::arm(perfmon_models::arm::A53)
            .try_start(&config)
            .unwrap_err()
            .to_string()
            .contains("6 counter(s)")
    );
    config.set_multiplexing(true);
    on_every_pmu!(|rig| {
        rig.start(&config);
        let mut instructions = 0;
        for tick in 0..1000 {
            rig.run(1, 700 + tick % 13 * 50);
            instructions += 700 + tick % 13 * 50;
            rig.profiler.tick(0, Context::new(0));
        }
        for (index, code) in codes.clone().enumerate() {
            let (estimate, truth) = (rig.finish(index).estimate, instructions * other_events(code));
            assert!(estimate.abs_diff(truth) * 20 < truth, "{estimate} is not {truth}");
        }
    });
}

#[test]
fn a_timebase_keeps_its_counter_while_the_others_take_turns() {
    let mut events: Vec<_> =
        (0x40..0x68).step_by(4).map(|code| (Event::Raw(code), 0, Flags::empty())).collect();
    events.push((Event::Instructions, 1000, Flags::PC | Flags::TIMEBASE));
    let mut config = config(&events);
    config.set_multiplexing(true);
    on_every_pmu!(|rig| {
        rig.start(&config);
        for _ in 0..200 {
            rig.run(1, 250);
            rig.profiler.tick(0, Context::new(0));
        }
        assert_eq!(rig.finish(10).weights, [1000; 50]);
    });
}

#[test]
fn an_interrupt_inside_another_call_is_claimed_only_for_an_overflow() {
    for (events, ours) in [(999, false), (1000, true)] {
        on_every_pmu!(|rig| {
            rig.start(&instructions(1000));
            rig.model.retire(events, false);
            rig.model.hook().set(Some(leak(move || {
                rig.model.hook().set(None);
                rig.interrupt();
            })));
            rig.profiler.switch_task(0, 1);
            assert_eq!(*rig.claims.borrow(), [ours]);
            assert_eq!(rig.finish(0).weights.len(), usize::from(ours));
        });
    }
}
