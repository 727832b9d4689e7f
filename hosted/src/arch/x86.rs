//! x86, of 64 and of 32 bits.

#[cfg(feature = "cli")]
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use perfmon_core::record::Arch;

use super::cpu::Cpu;
#[cfg(feature = "cli")]
use super::facts::{Abi, Code, Plt};
use super::facts::{Architecture, Stub, Wiring};
#[cfg(feature = "cli")]
use super::instruction::{Effect, Instruction, StackEffect};

pub const X86_64: Architecture = Architecture {
    arch: Arch::X86_64,
    family: Arch::X86_64,
    is_called: |machine| machine == b"x86_64",
    perf_registers: Some([Some(8), Some(7), Some(6), None]),
    wiring: Wiring { interrupt: "an NMI", page: "docs/interrupts-x86-64.md" },
    stub: Some(Stub {
        architecture: "i386:x86-64",
        registers: ["rip", "rsp", "rbp", "eflags", "cs", "cr0", "cr3", "efer"],
        decode: cpu,
    }),
    #[cfg(feature = "cli")]
    code: Code {
        machine: object::Architecture::X86_64,
        decode: decode::<64>,
        call_lengths: &[(5, 5), (2, 2), (3, 3), (4, 4), (6, 6), (7, 7)],
        abi: Some(abi(8, gimli::X86_64::RSP, gimli::X86_64::RBP)),
        plt: Some(Plt::ByJumps(jumps_through_memory)),
        ..Code::UNKNOWN
    },
};

/// Programs of 64-bit code with 32-bit addresses.
pub const X32: Architecture = Architecture {
    #[cfg(feature = "cli")]
    code: Code { machine: object::Architecture::X86_64_X32, abi: None, plt: None, ..X86_64.code },
    ..X86_64
};

pub const X86: Architecture = Architecture {
    arch: Arch::X86,
    is_called: |machine| matches!(machine, b"x86" | [b'i', _, b'8', b'6']),
    stub: Some(Stub {
        architecture: "i386",
        registers: ["eip", "esp", "ebp", "eflags", "cs", "cr0", "cr3", ""],
        decode: cpu,
    }),
    #[cfg(feature = "cli")]
    code: Code {
        machine: object::Architecture::I386,
        decode: decode::<32>,
        abi: Some(abi(4, gimli::X86::ESP, gimli::X86::EBP)),
        plt: Some(Plt::InOrder {
            header_bytes: 16,
            relocations: [object::elf::R_386_JMP_SLOT, object::elf::R_386_IRELATIVE],
        }),
        ..X86_64.code
    },
    ..X86_64
};

#[cfg(feature = "cli")]
const fn abi(word_size: u8, stack_pointer: gimli::Register, frame_pointer: gimli::Register) -> Abi {
    Abi {
        word_size,
        has_link_register: false,
        record_below: 0,
        frame_implies_record: false,
        stack_pointer,
        frame_pointer,
        vendor: gimli::Vendor::Default,
    }
}

fn cpu([pc, stack, frame, flags, code_segment, cr0, cr3, efer]: [u64; 8]) -> Cpu {
    const INTERRUPTS: u64 = 1 << 9;
    const VIRTUAL_8086: u64 = 1 << 17;
    const PROTECTED: u64 = 1;
    const LONG_MODE: u64 = 1 << 10;
    let cpu = Cpu::at(pc, stack, frame, None);
    let cpu = Cpu { is_masked: flags & INTERRUPTS == 0, space: cr3 & !0xfff, ..cpu };
    if cr0 & PROTECTED == 0 || flags & VIRTUAL_8086 != 0 {
        let pc = (code_segment << 4).wrapping_add(cpu.pc);
        return Cpu { pc, is_user: flags & VIRTUAL_8086 != 0, ..cpu };
    }
    let (level, word_size) = (code_segment & 3, if efer & LONG_MODE != 0 { 8 } else { 4 });
    Cpu { is_user: level == 3, level, word_size, ..cpu }
}

#[cfg(feature = "cli")]
fn decode<const BITS: u32>(start: u64, code: &[u8], out: &mut Vec<Instruction>) {
    for instruction in Decoder::with_ip(BITS, code, start, DecoderOptions::NONE) {
        let (effect, stack_effect) = (effect(&instruction), stack_effect(&instruction));
        out.push(Instruction { address: instruction.ip(), effect, stack_effect });
    }
}

#[cfg(feature = "cli")]
fn jumps_through_memory(start: u64, code: &[u8]) -> Vec<(u64, u64)> {
    let all = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    let jumps = all.filter(|it| it.mnemonic() == Mnemonic::Jmp && it.is_ip_rel_memory_operand());
    jumps.map(|jump| (jump.ip(), jump.ip_rel_memory_address())).collect()
}

#[cfg(feature = "cli")]
fn stack_effect(instruction: &iced_x86::Instruction) -> StackEffect {
    let register = |operand| match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand),
        _ => Register::None,
    };
    let is_stack_pointer = |operand| matches!(register(operand), Register::RSP | Register::ESP);
    let to_frame_pointer = matches!(register(0), Register::RBP | Register::EBP);
    let immediate = instruction.try_immediate(1).ok().map(|bytes| bytes as i32);
    let word_size = if instruction.code_size() == iced_x86::CodeSize::Code64 { 8 } else { 4 };
    let restore = StackEffect::Restore { frame_pointer: true, link: false };
    match (instruction.mnemonic(), immediate) {
        (Mnemonic::Leave, _) => restore,
        (Mnemonic::Pop, _) if to_frame_pointer => restore,
        (Mnemonic::Mov, _) if to_frame_pointer && is_stack_pointer(1) => {
            StackEffect::SetFramePointer
        }
        (Mnemonic::Push | Mnemonic::Pushfd | Mnemonic::Pushfq, _) => StackEffect::Grow(word_size),
        (Mnemonic::Pop | Mnemonic::Popfd | Mnemonic::Popfq, _) => StackEffect::Grow(-word_size),
        (Mnemonic::Pushad, _) => StackEffect::Grow(8 * word_size),
        (Mnemonic::Popad, _) => StackEffect::Grow(-8 * word_size),
        (Mnemonic::Cmp | Mnemonic::Test, _) => StackEffect::None,
        _ if !is_stack_pointer(0) => StackEffect::None,
        (Mnemonic::Sub, Some(bytes)) => StackEffect::Grow(bytes),
        (Mnemonic::Add, Some(bytes)) => StackEffect::Grow(bytes.wrapping_neg()),
        _ => StackEffect::SetStackPointer,
    }
}

#[cfg(feature = "cli")]
fn effect(instruction: &iced_x86::Instruction) -> Effect {
    let direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let target = direct.then(|| instruction.near_branch_target());
    match instruction.mnemonic() {
        Mnemonic::Sti | Mnemonic::Popfd | Mnemonic::Popfq => Effect::Unmask,
        Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int => Effect::SystemCall,
        Mnemonic::Hlt | Mnemonic::Mwait | Mnemonic::Mwaitx => Effect::Wait,
        Mnemonic::Call => Effect::Call(target),
        Mnemonic::Ret => Effect::Return,
        Mnemonic::Iretd | Mnemonic::Iretq | Mnemonic::Sysretq | Mnemonic::Sysexit => {
            Effect::ReturnFromTrap
        }
        Mnemonic::Jmp | Mnemonic::Ud2 | Mnemonic::Int3 => Effect::Jump(target),
        _ => target.map_or(Effect::None, Effect::Branch),
    }
}
