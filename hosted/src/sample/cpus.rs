//! Reads what each CPU of a stopped guest is doing.

use anyhow::{Context, Result, bail};
use perfmon_core::record::Arch;

use crate::formats::gdb::{Connection, Register, Target};
use crate::symbols::Registers;

/// One CPU at one moment.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub pc: u64,
    pub registers: Registers,
    pub is_user: bool,
    pub is_masked: bool,
    pub is_halted: bool,
    /// The physical address of the page table.
    pub space: u64,
    /// The exception level, ring or mode, each of which may see other memory.
    pub level: u64,
    /// The bytes of an address, or 0 in a mode whose stacks are not walked.
    pub word_size: u64,
}

/// The registers that are read, in the order in which [`decode`] takes them. The first two are needed.
type Names = [&'static str; 8];
const X86_64: Names = ["rip", "rsp", "rbp", "eflags", "cs", "cr0", "cr3", "efer"];
const X86: Names = ["eip", "esp", "ebp", "eflags", "cs", "cr0", "cr3", ""];
const AARCH64: Names = ["pc", "sp", "x29", "x30", "cpsr", "TTBR0_EL1", "", ""];
const RISCV: Names = ["pc", "sp", "fp", "ra", "priv", "mstatus", "satp", ""];

pub struct Cpus {
    pub arch: Arch,
    pub threads: Vec<String>,
    registers: [Option<Register>; 8],
    /// How many bytes of registers come with one request. Others take a request each.
    general_bytes: usize,
}

impl Cpus {
    pub fn new(stub: &mut Connection) -> Result<Self> {
        let Target { architecture, registers, threads } = Target::read(stub)?;
        let (arch, names) = match &*architecture {
            "i386:x86-64" => (Arch::X86_64, X86_64),
            "i386" => (Arch::X86, X86),
            "aarch64" => (Arch::Aarch64, AARCH64),
            "riscv:rv64" => (Arch::Riscv64, RISCV),
            "riscv:rv32" => (Arch::Riscv32, RISCV),
            other => {
                bail!("its architecture is `{other}`; perfmon samples AArch64, x86 and RISC-V")
            }
        };
        if let Some(missing) = names[..2].iter().find(|name| !registers.contains_key(**name)) {
            bail!("its target description lacks the register {missing}");
        }
        stub.queue("g");
        let general_bytes = stub.bytes_reply()?.context("it does not give its registers")?.len();
        let registers = names.map(|name| registers.get(name).copied());
        Ok(Self { arch, threads, registers, general_bytes })
    }

    fn is_general(&self, register: &Register) -> bool {
        register.offset + register.bytes <= self.general_bytes
    }

    /// Asks for all CPUs at once.
    pub fn read(&self, stub: &mut Connection) -> Result<Vec<Cpu>> {
        for thread in &self.threads {
            stub.queue(&format!("Hg{thread}"));
            stub.queue(&format!("qThreadExtraInfo,{thread}"));
            stub.queue("g");
            for register in self.registers.iter().flatten().filter(|it| !self.is_general(it)) {
                stub.queue(&format!("p{:x}", register.number));
            }
        }
        self.threads.iter().map(|thread| self.take_replies(stub, thread)).collect()
    }

    fn take_replies(&self, stub: &mut Connection, thread: &str) -> Result<Cpu> {
        anyhow::ensure!(stub.reply()? == b"OK", "it no longer has the CPU {thread}");
        let state = stub.bytes_reply()?.unwrap_or_default();
        let general = stub.bytes_reply()?.filter(|bytes| bytes.len() == self.general_bytes);
        let general = general.context("its registers are not what it described")?;
        let mut values = [0; 8];
        for (value, register) in values.iter_mut().zip(&self.registers) {
            *value = match register {
                Some(it) if self.is_general(it) => little_endian(&general[it.offset..][..it.bytes]),
                Some(_) => little_endian(&stub.bytes_reply()?.unwrap_or_default()),
                None => 0,
            };
        }
        let is_halted = memchr::memmem::find(&state, b"[halted").is_some();
        Ok(Cpu { is_halted, ..decode(self.arch, values) })
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn decode(arch: Arch, [pc, stack, frame, rest @ ..]: [u64; 8]) -> Cpu {
    let (stack_pointer, frame_pointer) = (Some(stack), Some(frame));
    let link = (!matches!(arch, Arch::X86 | Arch::X86_64)).then_some(rest[0]);
    let cpu =
        Cpu { pc, registers: Registers { stack_pointer, frame_pointer, link }, ..Cpu::default() };
    match arch {
        Arch::Aarch64 => aarch64(cpu, rest),
        Arch::Riscv64 => riscv(cpu, rest, 8),
        Arch::Riscv32 => riscv(cpu, rest, 4),
        _ => x86(cpu, rest),
    }
}

fn x86(cpu: Cpu, [flags, code_segment, cr0, cr3, efer]: [u64; 5]) -> Cpu {
    const INTERRUPTS: u64 = 1 << 9;
    const VIRTUAL_8086: u64 = 1 << 17;
    const PROTECTED: u64 = 1;
    const LONG_MODE: u64 = 1 << 10;
    let cpu = Cpu { is_masked: flags & INTERRUPTS == 0, space: cr3 & !0xfff, ..cpu };
    if cr0 & PROTECTED == 0 || flags & VIRTUAL_8086 != 0 {
        let pc = (code_segment << 4).wrapping_add(cpu.pc);
        return Cpu { pc, is_user: flags & VIRTUAL_8086 != 0, ..cpu };
    }
    let (level, word_size) = (code_segment & 3, if efer & LONG_MODE != 0 { 8 } else { 4 });
    Cpu { is_user: level == 3, level, word_size, ..cpu }
}

fn aarch64(cpu: Cpu, [_, state, table, ..]: [u64; 5]) -> Cpu {
    const AARCH32: u64 = 1 << 4;
    const IRQ_MASK: u64 = 1 << 7;
    const TABLE_ADDRESS: u64 = 0xffff_ffff_fffe;
    let level = state >> 2 & 3;
    let (is_user, word_size) =
        if state & AARCH32 != 0 { (state & 0xf == 0, 0) } else { (level == 0, 8) };
    Cpu {
        is_user,
        is_masked: state & IRQ_MASK != 0,
        space: table & TABLE_ADDRESS,
        level,
        word_size,
        ..cpu
    }
}

fn riscv(cpu: Cpu, [_, mode, status, satp, _]: [u64; 5], word_size: u64) -> Cpu {
    let page = if word_size == 8 { satp & ((1 << 44) - 1) } else { satp & ((1 << 22) - 1) };
    // A mode's enable bit has the mode's number.
    let level = mode & 3;
    let is_masked = level != 0 && status >> level & 1 == 0;
    Cpu { is_user: level == 0, is_masked, space: page << 12, level, word_size, ..cpu }
}
