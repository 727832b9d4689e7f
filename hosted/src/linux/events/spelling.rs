//! perf's way to spell events: `cycles:u`, `{a,b}:S`, `r01c2`, `pmu/term=1/`, `system:tracepoint`.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::group::Code;
use super::{Event, Group, Sysfs};
use crate::formats::perf::attr::{flag, pmu};
use crate::formats::perf::tracepoint::Format;
use crate::formats::perf::{Attr, names};
use crate::text::values::number;

const MAX_EVENTS: usize = 256;

pub fn parse(lists: &[String], sysfs: &Sysfs) -> Result<Vec<Group>> {
    let items = lists.iter().map(|list| split(list)).collect::<Result<Vec<_>>>()?.concat();
    let groups =
        items.into_iter().map(|item| parse_group(item, sysfs)).collect::<Result<Vec<_>>>()?;
    ensure!(
        groups.iter().map(|group| group.events.len()).sum::<usize>() <= MAX_EVENTS,
        "too many events; the limit is {MAX_EVENTS}"
    );
    Ok(groups)
}

/// Splits at the commas that are not between braces or slashes.
fn split(list: &str) -> Result<Vec<&str>> {
    let (mut in_group, mut in_terms) = (false, false);
    let items = list.split(|character| {
        match character {
            '{' | '}' => in_group = character == '{',
            '/' => in_terms = !in_terms,
            _ => {}
        }
        character == ',' && !in_group && !in_terms
    });
    let items: Vec<_> = items.map(str::trim).filter(|item| !item.is_empty()).collect();
    ensure!(
        !in_group && !in_terms,
        "`{list}` lacks a closing `{}`",
        if in_terms { '/' } else { '}' }
    );
    ensure!(!items.is_empty(), "`{list}` names no event");
    Ok(items)
}

fn parse_group(text: &str, sysfs: &Sysfs) -> Result<Group> {
    let Some((members, modifiers)) = text.strip_prefix('{').and_then(|rest| rest.rsplit_once('}'))
    else {
        return parse_event(text, sysfs);
    };
    let mut group = Group { events: Vec::new(), timebase: false, cpus: None };
    for member in split(members)? {
        let member = parse_event(member, sysfs)?;
        (group.timebase, group.cpus) =
            (group.timebase || member.timebase, group.cpus.or(member.cpus));
        group.events.extend(member.events);
    }
    let modifiers = modifiers.strip_prefix(':').unwrap_or(modifiers);
    group.timebase |= modifiers.contains('S');
    let levels: String = modifiers.chars().filter(|letter| "ukh".contains(*letter)).collect();
    for event in &mut group.events {
        if !levels.is_empty() && !event.levels_given {
            event.name = format!("{}:{levels}", event.name);
        }
        modify(event, modifiers)?;
    }
    Ok(group)
}

/// One event, as a group of its own.
fn parse_event(text: &str, sysfs: &Sysfs) -> Result<Group> {
    let (mut group, modifiers) = if let Some((first, rest)) = text.split_once('/') {
        let (terms, modifiers) =
            rest.split_once('/').with_context(|| format!("`{text}` lacks a closing `/`"))?;
        let device = sysfs.pmus().into_iter().find(|pmu| pmu.eq_ignore_ascii_case(first));
        let group = match &device {
            Some(device) => {
                let mut group = of_pmu(device, sysfs)?;
                group.events[0].name = text.into();
                apply_terms(&mut group.events[0], Some(device), terms, sysfs, true)?;
                group
            }
            None => by_name(first, text, terms, sysfs)?
                .ok_or_else(|| unknown("PMU", first, sysfs.pmus()))?,
        };
        (group, modifiers.trim_start_matches(':'))
    } else {
        let (first, rest) = text.split_once(':').unwrap_or((text, ""));
        let is_modifiers = rest.chars().all(|letter| "ukhpPSDHGI".contains(letter));
        let (mut group, modifiers) = match by_name(first, text, "", sysfs)? {
            Some(group) => (group, rest),
            None if is_modifiers => return Err(unknown("event", first, known_names(sysfs))),
            None => {
                let (name, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
                (tracepoint(first, name, sysfs).context(text.to_owned())?, modifiers)
            }
        };
        group.events[0].name = text.into();
        (group, modifiers)
    };
    group.timebase = modifiers.contains('S');
    modify(&mut group.events[0], modifiers)?;
    Ok(group)
}

fn of_pmu(device: &str, sysfs: &Sysfs) -> Result<Group> {
    let number = sysfs.number(device).with_context(|| format!("the PMU {device} has no type"))?;
    Ok(Group { cpus: sysfs.cpus_of(device), ..Group::of(Event::new(device, Attr::new(number, 0))) })
}

/// A generic event, a raw code, or an event that PMUs list, called `text` and with more `terms`.
fn by_name(name: &str, text: &str, terms: &str, sysfs: &Sysfs) -> Result<Option<Group>> {
    let with_terms = |mut group: Group| {
        group.events[0].name = text.into();
        apply_terms(&mut group.events[0], None, terms, sysfs, true).map(|()| group)
    };
    let generic = names::generic()
        .find(|event| event.name.eq_ignore_ascii_case(name))
        .map(|event| (event.pmu, event.config));
    let raw = || {
        let digits = name.strip_prefix(['r', 'R'])?;
        Some((pmu::RAW, u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()?))
    };
    if let Some((pmu, config)) = generic.or_else(raw) {
        return with_terms(Group::of(Event::new(name, Attr::new(pmu, config)))).map(Some);
    }
    let mut devices = sysfs.pmus();
    devices.retain(|pmu| sysfs.events_of(pmu).iter().any(|event| event.eq_ignore_ascii_case(name)));
    // A cluster's PMU may have an event of the same name as its cores'.
    let is_core = |device: &String| sysfs.read(device, "cpus").is_some();
    if devices.iter().any(is_core) {
        devices.retain(is_core);
    }
    let on_device = |device: &String| {
        let mut group = of_pmu(device, sysfs)?;
        apply_terms(&mut group.events[0], Some(device), name, sysfs, true)?;
        with_terms(group)
    };
    let mut groups = devices.iter().map(on_device).collect::<Result<Vec<_>>>()?;
    if groups.len() > 1 {
        let code = |group: &Group| Code { attr: group.events[0].attr, cpus: group.cpus.clone() };
        (groups[0].events[0].codes, groups[0].cpus) = (groups.iter().map(code).collect(), None);
    }
    Ok(groups.into_iter().next())
}

fn tracepoint(system: &str, name: &str, sysfs: &Sysfs) -> Result<Group> {
    let (system, name) = (system.to_lowercase(), name.to_lowercase());
    let format = sysfs.tracepoint_format(&system, &name)?;
    let format = format
        .ok_or_else(|| unknown("tracepoint", &format!("{system}:{name}"), sysfs.tracepoints()))?;
    let attr =
        Attr::new(pmu::TRACEPOINT, Format::parse(&format).id.context("its format has no id")?);
    Ok(Group::of(Event { format: Some(format), ..Event::new(name, attr) }))
}

fn known_names(sysfs: &Sysfs) -> Vec<String> {
    names::generic()
        .map(|event| event.name)
        .chain(sysfs.pmus().iter().flat_map(|pmu| sysfs.events_of(pmu)))
        .collect()
}

fn unknown(what: &str, name: &str, known: impl IntoIterator<Item = String>) -> anyhow::Error {
    let scored = known
        .into_iter()
        .map(|known| (strsim::jaro_winkler(&name.to_lowercase(), &known.to_lowercase()), known));
    let nearest =
        scored.filter(|(score, _)| *score > 0.75).max_by(|one, other| one.0.total_cmp(&other.0));
    let suggestion =
        nearest.map_or(String::new(), |(_, nearest)| format!("did you mean `{nearest}`? "));
    anyhow!("unknown {what} `{name}`; {suggestion}`perfmon list` shows what this machine has")
}

/// `aliases` lets a term be the name of one of the PMU's events, which is a list of terms itself.
fn apply_terms(
    event: &mut Event,
    device: Option<&str>,
    terms: &str,
    sysfs: &Sysfs,
    aliases: bool,
) -> Result<()> {
    for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
        let (key, text) = term.split_once('=').unwrap_or((term, "1"));
        let key = key.trim().to_lowercase();
        let file = |folder: &str| sysfs.read(device?, &format!("{folder}/{key}"));
        let attr = &mut event.attr;
        match (&*key, file("format"), file("events").filter(|_| aliases)) {
            ("name", ..) => event.name = text.trim_matches('\'').into(),
            ("period", ..) => {
                (attr.period, attr.flags) = (number(text)?, attr.flags & !flag::FREQUENCY)
            }
            ("freq", ..) => {
                (attr.period, attr.flags) = (number(text)?, attr.flags | flag::FREQUENCY)
            }
            ("config" | "config1" | "config2", ..) => {
                set_bits(attr, &format!("{key}:0-63"), number(text)?)?
            }
            (_, Some(layout), _) => {
                set_bits(attr, &layout, number(text)?).with_context(|| format!("`{term}`"))?
            }
            (_, _, Some(alias)) => apply_terms(event, device, &alias, sysfs, false)?,
            _ => {
                return Err(unknown(
                    "term",
                    &key,
                    device
                        .iter()
                        .flat_map(|pmu| [sysfs.terms_of(pmu), sysfs.events_of(pmu)])
                        .flatten(),
                ));
            }
        }
    }
    Ok(())
}

/// Spreads `value` over the bits that a layout such as `config:0-7,32-35` names.
fn set_bits(attr: &mut Attr, layout: &str, mut value: u64) -> Result<()> {
    let (field, bits) = match layout.split_once(':') {
        Some(("config", bits)) => (&mut attr.config, bits),
        Some(("config1", bits)) => (&mut attr.config1, bits),
        Some(("config2", bits)) => (&mut attr.config2, bits),
        _ => bail!("it lies in `{layout}`, which perfmon does not set"),
    };
    let bits = crate::text::values::cpu_list(bits)?;
    for bit in bits.iter().filter(|bit| **bit < u64::BITS) {
        *field = *field & !(1 << bit) | (value & 1) << bit;
        value >>= 1;
    }
    ensure!(value == 0, "the value does not fit in {} bits", bits.len());
    Ok(())
}

fn modify(event: &mut Event, modifiers: &str) -> Result<()> {
    let flags = &mut event.attr.flags;
    if modifiers.contains(['u', 'k', 'h']) && !std::mem::replace(&mut event.levels_given, true) {
        *flags |= flag::EXCLUDE_USER | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR;
    }
    for letter in modifiers.chars() {
        match letter {
            'u' => *flags &= !flag::EXCLUDE_USER,
            'k' => *flags &= !flag::EXCLUDE_KERNEL,
            'h' => *flags &= !flag::EXCLUDE_HYPERVISOR,
            'p' if *flags >> flag::PRECISE_SHIFT & 3 < 3 => *flags += 1 << flag::PRECISE_SHIFT,
            'P' => event.most_precise = true,
            'D' => *flags |= flag::PINNED,
            'H' => *flags |= flag::EXCLUDE_GUEST,
            'G' => *flags |= flag::EXCLUDE_HOST,
            'I' => *flags |= flag::EXCLUDE_IDLE,
            'S' => {}
            _ => bail!(
                "{}: unknown modifier `{letter}`; there are u, k, h, p, P, S, D, H, G and I",
                event.name
            ),
        }
    }
    Ok(())
}
