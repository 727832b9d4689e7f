//! What a linked guest's interrupt path can reach, from its disassembly.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::text;

/// The functions that call through a vtable, each with a part of its callees' names.
const VIRTUAL_CALLS: [(&str, &str); 9] = [
    ("profiler_interrupt", "Sampler$GT$9interrupt"),
    ("profiler_tick", "Sampler$GT$4tick"),
    ("interrupt_fiq", "Sampler$GT$9interrupt"),
    ("interrupt_nmi", "Sampler$GT$"),
    ("interrupt_timer", "Sampler$GT$4tick"),
    ("demo", "Sampler$GT$"),
    ("Sampler$GT$", "walk_any"),
    ("put_any_stack", "walk_any"),
    ("6unwind", "10call_stack28_$u7b$$u7b$closure"),
];

/// Each function's instructions, by its symbol.
pub struct Code(BTreeMap<String, Vec<String>>);

impl Code {
    pub fn of(elf: &Path) -> Result<Self> {
        let listing = text(
            Command::new("llvm-objdump")
                .args(["-d", "--no-show-raw-insn", "--no-leading-addr", "--no-print-imm-hex"])
                .arg(elf),
        )?;
        let functions =
            listing.split("\n\n<").skip(1).filter_map(|function| function.split_once(">:\n"));
        let instructions = |body: &str| {
            body.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
        };
        Ok(Self(functions.map(|(name, body)| (name.into(), instructions(body))).collect()))
    }

    /// The functions that `function` calls or jumps to, each with whether it is a call.
    fn callees(&self, function: &str) -> Result<BTreeSet<(&str, bool)>> {
        let instructions =
            self.0.get(function).with_context(|| format!("there is no function {function}"))?;
        let targets = instructions.iter().filter_map(|instruction| {
            let (mnemonic, target) = (
                instruction.split(' ').next()?,
                instruction.rsplit_once('<')?.1.strip_suffix('>')?,
            );
            let is_call = mnemonic == "bl" || mnemonic.starts_with("call");
            let is_jump = ["b", "j", "cb", "tb"].iter().any(|start| mnemonic.starts_with(start));
            ((is_call || is_jump) && self.0.contains_key(target) && (is_call || target != function))
                .then_some((target, is_call))
        });
        Ok(targets.chain(self.virtual_callees(function).map(|callee| (callee, true))).collect())
    }

    /// What the calls through a register in `function` can reach.
    pub fn virtual_callees(&self, function: &str) -> impl Iterator<Item = &str> {
        let is_indirect = |instruction: &String| {
            instruction.starts_with("blr ") || instruction.starts_with("callq *")
        };
        let calls = VIRTUAL_CALLS.into_iter().filter(move |(caller, _)| {
            function.contains(caller) && self.0[function].iter().any(is_indirect)
        });
        calls.flat_map(|(_, callee)| {
            self.0.keys().map(String::as_str).filter(move |name| name.contains(callee))
        })
    }

    /// Every function that `root` can get to by direct calls, with its instructions.
    pub fn reachable(&self, root: &str) -> Result<BTreeMap<&str, &[String]>> {
        let (mut found, mut pending) = (BTreeMap::new(), vec![root]);
        while let Some(function) = pending.pop() {
            let (name, instructions) = self
                .0
                .get_key_value(function)
                .with_context(|| format!("there is no function {function}"))?;
            if found.insert(&**name, &instructions[..]).is_none() {
                pending.extend(self.callees(function)?.into_iter().map(|(callee, _)| callee));
            }
        }
        Ok(found)
    }

    /// The most stack that an AArch64 function and all that it calls can use.
    pub fn deepest_stack(&self, function: &str) -> Result<u64> {
        self.stack_below(function, 0)
    }

    fn stack_below(&self, function: &str, depth: usize) -> Result<u64> {
        ensure!(depth < 32, "{function} is recursive");
        let claimed = |instruction: &String| match instruction.strip_prefix("sub sp, sp, #") {
            Some(bytes) => bytes.parse().ok().or(Some(u64::from(u32::MAX))),
            None => instruction.strip_suffix("]!")?.split_once("[sp, #-")?.1.parse().ok(),
        };
        let callees = self.callees(function)?;
        let own: u64 = self.0[function].iter().filter_map(claimed).sum();
        // A jump to another function comes after the frame is given up.
        let through = |(callee, is_call)| {
            Ok(self.stack_below(callee, depth + 1)? + if is_call { own } else { 0 })
        };
        callees
            .into_iter()
            .map(through)
            .try_fold(own, |most, bytes: Result<u64>| Ok(most.max(bytes?)))
    }
}
