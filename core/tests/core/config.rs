use perfmon_core::{BufferMode, Config, Error, Event, Flags, Mode};

#[test]
fn flags_have_fuchsias_values() {
    let flags = [Flags::OS, Flags::USER, Flags::PC, Flags::TIMEBASE, Flags::LAST_BRANCH];
    assert_eq!(flags.map(|flag| flag.bits()), [0x1, 0x2, 0x4, 0x8, 0x10]);
}

#[test]
fn each_rule_is_enforced_when_the_event_is_added_and_changes_nothing() {
    let mut config = Config::with_event(Event::Named("inst_spec"), 10, Flags::TIMEBASE).unwrap();
    let (before, event) = (config.clone(), Event::Cycles);
    for flags in [Flags::PC, Flags::TIMEBASE, Flags::LAST_BRANCH, Flags::STACK] {
        assert_eq!(
            config.add_event(event, 0, flags | Flags::OS),
            Err(Error::RateNeeded { event, flags })
        );
    }
    assert_eq!(config.add_event(event, 5, Flags::TIMEBASE), Err(Error::SecondTimebase { event }));
    assert_eq!(
        config.add_event(event, 5, Flags::from_bits_retain(0x101)),
        Err(Error::UnknownFlags { event, bits: 0x100 })
    );
    let event = Event::Named("INST_SPEC");
    assert_eq!(config.add_event(event, 0, Flags::USER), Err(Error::Duplicate { event }));
    assert!(config.set_stack_depth(0).is_err() && config.set_stack_depth(129).is_err());
    assert!(config.set_branch_depth(65).is_err() && config.set_commit(76, 1).is_err());
    assert_eq!(config, before);
}

#[test]
fn thirty_two_events_keep_their_order_and_no_more_fit() {
    let mut config = Config::new();
    (0..32).for_each(|code| config.add_event(Event::Raw(code), 0, Flags::empty()).unwrap());
    assert_eq!(
        config.add_event(Event::Cycles, 1, Flags::empty()),
        Err(Error::TooManyEvents { event: Event::Cycles })
    );
    assert!(config.events().iter().map(|event| event.event).eq((0..32).map(Event::Raw)));
    assert_eq!(config.mode(), Mode::Tally);
    config.reset();
    assert_eq!(config, Config::new());
}

#[test]
fn neither_os_nor_user_means_both() {
    let flags = |flags| Config::with_event(Event::Cycles, 1, flags).unwrap().events()[0].flags;
    assert_eq!(flags(Flags::empty()), Flags::OS | Flags::USER);
    assert_eq!(flags(Flags::USER | Flags::STACK), Flags::USER | Flags::STACK | Flags::PC);
}

#[test]
fn limits_have_their_defaults_and_take_their_extremes() {
    let limits = |config: &Config| {
        (config.stack_depth(), config.branch_depth(), config.multiplexing(), config.buffer_mode())
    };
    let mut config = Config::default();
    assert_eq!(limits(&config), (128, 32, false, BufferMode::Linear));
    let mut spelled_out = Config::new();
    spelled_out.set_commit(25, 100).unwrap();
    spelled_out.set_max_sample_rate(100_000.try_into().ok());
    assert_eq!(config, spelled_out);
    spelled_out.set_max_sample_rate(None);
    assert_ne!(config, spelled_out);

    config.set_stack_depth(128).unwrap();
    config.set_branch_depth(64).unwrap();
    config.set_multiplexing(true);
    config.set_buffer_mode(BufferMode::Flight);
    assert_eq!(limits(&config), (128, 64, true, BufferMode::Flight));
}

#[test]
fn one_timebase_is_allowed_beside_other_events_and_all_are_displayed() {
    let mut config = Config::with_event(Event::Instructions, 0, Flags::OS).unwrap();
    config.add_event(Event::Cycles, 9, Flags::TIMEBASE | Flags::USER).unwrap();
    config.add_event(Event::Raw(0x1c2), 1, Flags::USER).unwrap();
    assert_eq!(config.mode(), Mode::Sample);
    assert_eq!(config.to_string(), "instructions (OS), cycles@9 (USER | TIMEBASE), r1c2@1 (USER)");
}
