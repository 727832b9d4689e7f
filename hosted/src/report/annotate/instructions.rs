//! The instructions of the chosen functions, as objdump spells them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};

use super::sampled::Sampled;
use crate::os::files::path_of;
use crate::profile::Tally;
use crate::report::table::{Table, share};
use crate::symbols::{Binary, Origin, Symbolizer, demangled};
use crate::text::{clean, grouped, names, percent};

#[derive(Serialize)]
pub struct Instruction {
    /// As its file is linked.
    #[serde(serialize_with = "hexadecimal")]
    address: u64,
    text: String,
    samples: u64,
    weight: u64,
    /// The short path and the line that it is from.
    source: Option<String>,
}

fn hexadecimal<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

/// One symbol's code, which holds a chosen function or is one.
struct Code {
    binary: Rc<Binary>,
    end: u64,
    /// How far above its link addresses it ran, and where.
    bias: u64,
    origin: Origin,
    tallies: BTreeMap<u64, Tally>,
}

/// A word of an instruction. The symbol of a target is shortened, or left out if it has an offset.
fn readable(word: &str) -> Option<String> {
    match word.strip_prefix('<').and_then(|word| word.strip_suffix('>')) {
        Some(symbol) if symbol.contains("+0x") => None,
        Some(symbol) => Some(format!("<{}>", names::short(&demangled(symbol.as_bytes())))),
        None => Some(word.into()),
    }
}

fn disassemble(
    objdump: &Path,
    binary: &Binary,
    range: Range<u64>,
) -> Result<BTreeMap<u64, String>> {
    let (mut command, file) = (Command::new(objdump), &binary.path);
    command.args(["--disassemble", "--disassemble-zeroes", "--no-show-raw-insn"]);
    // How far our addresses lie above those that the file has.
    let mut shift = 0;
    if let Some(section) = binary.code_section_at(range.start).filter(|it| !it.name.is_empty()) {
        command.arg("-j").arg(path_of(section.name));
        shift = if binary.is_relocatable() { section.range.start } else { 0 };
    }
    if binary.is_converted() {
        let is_llvm =
            objdump.file_name().is_some_and(|name| name.to_string_lossy().contains("llvm"));
        command.arg(if is_llvm { "--triple=x86_64" } else { "-Mx86-64" });
        shift = range.start & !u64::from(u32::MAX);
    }
    command.arg(format!("--start-address={:#x}", range.start - shift));
    command.arg(format!("--stop-address={:#x}", range.end - shift)).arg(std::path::absolute(file)?);
    let objdump = objdump.display();
    let output = command
        .output()
        .with_context(|| format!("cannot run {objdump}; install LLVM, or give --objdump"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let instructions = text.lines().filter_map(|line| {
        let (address, text) = line.split_once(':')?;
        let text =
            clean(text.split_whitespace().filter_map(readable).collect::<Vec<_>>().join(" "));
        Some((u64::from_str_radix(address.trim(), 16).ok()?.checked_add(shift)?, text))
    });
    let instructions: BTreeMap<_, _> = instructions.filter(|(at, _)| range.contains(at)).collect();
    ensure!(
        output.status.success() && !instructions.is_empty(),
        "{objdump} cannot disassemble {}: {}",
        file.display(),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(instructions)
}

pub fn list(
    sampled: &Sampled,
    symbolizer: &mut Symbolizer,
    objdump: &Path,
) -> Result<Vec<Instruction>> {
    let mut symbols = BTreeMap::new();
    for (place, (tally, origin)) in &sampled.places {
        let place = &symbolizer.places[*place];
        let (binary, linked) = place.binary.as_ref().context("give the program with --elf")?;
        let range = binary.function_at(*linked).context("the code has no symbol")?;
        let (end, bias) = (range.end, place.address.wrapping_sub(*linked));
        let new = || Code {
            binary: Rc::clone(binary),
            end,
            bias,
            origin: *origin,
            tallies: BTreeMap::new(),
        };
        let code = symbols.entry((binary.path.clone(), range.start)).or_insert_with(new);
        *code.tallies.entry(*linked).or_default() += *tally;
    }
    let mut found = Vec::new();
    for ((_, start), code) in symbols {
        let mut texts = disassemble(objdump, &code.binary, start..code.end)?;
        // No sample may go missing where the disassembler is out of step with the code.
        code.tallies.keys().for_each(|at| _ = texts.entry(*at).or_insert("[not decoded]".into()));
        for (address, text) in texts {
            let place = symbolizer.place(code.origin, address.wrapping_add(code.bias));
            let (tally, within) =
                (code.tallies.get(&address), sampled.frames_within(place, symbolizer));
            if tally.is_some() || !within.is_empty() {
                found.push((
                    address,
                    text,
                    tally.copied().unwrap_or_default(),
                    within.first().and_then(|it| it.source),
                ));
            }
        }
    }
    let paths = symbolizer.shown_paths();
    let instructions =
        found.into_iter().map(|(address, text, Tally { samples, weight }, source)| {
            let source = source
                .filter(|(_, line)| *line != 0)
                .map(|(file, line)| format!("{}:{line}", paths[file]));
            Instruction { address, text, samples, weight, source }
        });
    Ok(instructions.collect())
}

pub fn print(instructions: &[Instruction], whole: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(["self", "samples", "address", "instruction", "source"], 2);
    let mut previous = &None;
    for Instruction { address, text, samples, weight, source } in instructions {
        let figures = [share(percent(*weight, whole)), grouped(*samples).to_string()];
        let figures = if *samples == 0 { Default::default() } else { figures };
        let is_new = std::mem::replace(&mut previous, source) != source;
        let source = source.clone().filter(|_| is_new || *samples != 0).unwrap_or_default();
        table.push(figures.into_iter().chain([format!("{address:#x}"), text.clone(), source]));
    }
    table.print(out, 0)
}
