//! Reads what each CPU of a stopped guest is doing.

use anyhow::{Context, Result, bail};
use perfmon_core::record::Arch;

use crate::arch::{self, Cpu, Stub};
use crate::formats::gdb::{Connection, Register, Target};

pub struct Cpus {
    pub arch: Arch,
    pub threads: Vec<String>,
    registers: [Option<Register>; 8],
    decode: fn([u64; 8]) -> Cpu,
    /// How many bytes of registers come with one request. Others take a request each.
    general_bytes: usize,
}

impl Cpus {
    pub fn new(stub: &mut Connection) -> Result<Self> {
        let Target { architecture, registers, threads } = Target::read(stub)?;
        let known = arch::ALL.iter().find_map(|it| {
            Some((it.arch, it.stub.as_ref().filter(|stub| stub.architecture == architecture)?))
        });
        let (arch, &Stub { registers: names, decode, .. }) = known.with_context(|| {
            format!("its architecture is `{architecture}`; perfmon samples AArch64, x86 and RISC-V")
        })?;
        if let Some(missing) = names[..2].iter().find(|name| !registers.contains_key(**name)) {
            bail!("its target description lacks the register {missing}");
        }
        stub.queue("g");
        let general_bytes = stub.bytes_reply()?.context("it does not give its registers")?.len();
        let registers = names.map(|name| registers.get(name).copied());
        Ok(Self { arch, threads, registers, decode, general_bytes })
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
        Ok(Cpu { is_halted, ..(self.decode)(values) })
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}
