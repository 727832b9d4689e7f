//! RISC-V, of 64 and of 32 bits.

use perfmon_core::record::Arch;

use super::cpu::Cpu;
#[cfg(feature = "cli")]
use super::facts::{Abi, Code, Plt};
use super::facts::{Architecture, Stub, Wiring};
use super::instruction::{Effect, Instruction, StackEffect, bits, relative};

pub const RV64: Architecture = riscv::<8>();
pub const RV32: Architecture = riscv::<4>();

const fn riscv<const WORD: u8>() -> Architecture {
    Architecture {
        arch: if WORD == 8 { Arch::Riscv64 } else { Arch::Riscv32 },
        family: Arch::Riscv64,
        is_called: |machine| machine == if WORD == 8 { b"riscv64" } else { b"riscv32" },
        perf_registers: Some([Some(0), Some(2), Some(8), Some(1)]),
        wiring: Wiring {
            interrupt: "M-mode or a software event",
            page: "docs/interrupts-risc-v.md",
        },
        stub: Some(Stub {
            architecture: if WORD == 8 { "riscv:rv64" } else { "riscv:rv32" },
            registers: ["pc", "sp", "fp", "ra", "priv", "mstatus", "satp", ""],
            decode: |values| cpu(values, WORD.into()),
        }),
        #[cfg(feature = "cli")]
        code: Code {
            machine: if WORD == 8 {
                object::Architecture::Riscv64
            } else {
                object::Architecture::Riscv32
            },
            decode: |start, code, out| decode(start, code, WORD == 8, out),
            // A far call has two instructions.
            call_lengths: &[(8, 4), (4, 4), (2, 2)],
            abi: Some(Abi {
                word_size: WORD,
                has_link_register: true,
                record_below: 2 * WORD as u64,
                frame_implies_record: false,
                stack_pointer: gimli::RiscV::SP,
                frame_pointer: gimli::RiscV::S0,
                vendor: gimli::Vendor::Default,
            }),
            plt: Some(Plt::InOrder {
                header_bytes: 32,
                relocations: [object::elf::R_RISCV_JUMP_SLOT, object::elf::R_RISCV_IRELATIVE],
            }),
            ..Code::UNKNOWN
        },
    }
}

fn cpu([pc, stack, frame, link, mode, status, satp, _]: [u64; 8], word_size: u64) -> Cpu {
    let page = if word_size == 8 { satp & ((1 << 44) - 1) } else { satp & ((1 << 22) - 1) };
    // A mode's enable bit has the mode's number.
    let level = mode & 3;
    let is_masked = level != 0 && status >> level & 1 == 0;
    let cpu = Cpu::at(pc, stack, frame, Some(link));
    Cpu { is_user: level == 0, is_masked, space: page << 12, level, word_size, ..cpu }
}

fn decode(start: u64, code: &[u8], is_64_bit: bool, out: &mut Vec<Instruction>) {
    let (mut rest, mut address, mut previous) = (code, start, 0);
    while let Some(half) = rest.first_chunk().map(|half| u16::from_le_bytes(*half)) {
        let whole = rest.first_chunk().filter(|_| half & 3 == 3);
        let word = whole.map_or(half.into(), |word| u32::from_le_bytes(*word));
        let (effect, len) = match whole {
            Some(_) => (effect(address, word, previous), 4),
            None => (compressed_effect(address, word), 2),
        };
        out.push(Instruction { address, effect, stack_effect: stack_effect(word, is_64_bit) });
        (rest, address, previous) = (&rest[len..], address.wrapping_add(len as u64), word);
    }
}

/// `word` may be a compressed instruction.
fn stack_effect(word: u32, is_64_bit: bool) -> StackEffect {
    // Each is a mask and what the masked bits are. All have the stack pointer as their base.
    const ADDI_S0: (u32, u32) = (0x000f_ffff, 0x0001_0413);
    const C_ADDI4SPN_S0: (u32, u32) = (0xffff_e01f, 0x0000_0000);
    const SW_RA: (u32, u32) = (0x01ff_f07f, 0x0011_2023);
    const C_SWSP_RA: (u32, u32) = (0xffff_e07f, 0x0000_c006);
    const LW: (u32, u32) = (0x000f_f07f, 0x0001_2003);
    const C_LWSP: (u32, u32) = (0xffff_e003, 0x0000_4002);
    const S0: u32 = 8;

    let is = |(mask, value): (u32, u32)| word & mask == value;
    // One more bit makes a load or store of a word one of a doubleword.
    let either = |(mask, value): (u32, u32), (short_mask, short_value): (u32, u32)| {
        let wide = u32::from(is_64_bit);
        is((mask, value | wide << 12)) || is((short_mask, short_value | wide << 13))
    };
    let loaded = either(LW, C_LWSP).then_some(bits(word, 7, 5));
    match loaded {
        Some(S0) => StackEffect::Restore { frame_pointer: true, link: false },
        Some(RA) => StackEffect::Restore { frame_pointer: false, link: true },
        _ if either(SW_RA, C_SWSP_RA) => StackEffect::SaveLink,
        _ if is(ADDI_S0) || is(C_ADDI4SPN_S0) && word != 0 => StackEffect::SetFramePointer,
        _ => StackEffect::None,
    }
}

/// RISC-V scatters an offset over an instruction. Each piece is its lowest bit there, its width,
/// and its lowest bit in the offset. The first piece is the sign.
fn scattered(address: u64, word: u32, pieces: &[(u32, u32, u32)]) -> u64 {
    let offset = pieces.iter().map(|&(low, width, to)| bits(word, low, width) << to).sum();
    relative(address, offset, pieces[0].2 + 1)
}

const RA: u32 = 1;

fn effect(address: u64, word: u32, previous: u32) -> Effect {
    const ECALL: u32 = 0x0000_0073;
    const WFI: u32 = 0x1050_0073;
    const SRET: u32 = 0x1020_0073;
    const MRET: u32 = 0x3020_0073;
    const AUIPC: u32 = 0x17;
    const BRANCH: u32 = 0x63;
    const JALR: u32 = 0x67;
    const JAL: u32 = 0x6f;
    const SYSTEM: u32 = 0x73;
    const SSTATUS: u32 = 0x100;
    const MSTATUS: u32 = 0x300;
    const CSR_WRITE: u32 = 1;
    const CSR_SET: u32 = 2;
    const B_OFFSET: &[(u32, u32, u32)] = &[(31, 1, 12), (7, 1, 11), (25, 6, 5), (8, 4, 1)];
    const J_OFFSET: &[(u32, u32, u32)] = &[(31, 1, 20), (12, 8, 12), (20, 1, 11), (21, 10, 1)];

    let (destination, source, immediate) = (bits(word, 7, 5), bits(word, 15, 5), word >> 20);
    let go = |target| if destination == 0 { Effect::Jump(target) } else { Effect::Call(target) };
    match bits(word, 0, 7) {
        SYSTEM if word == ECALL => Effect::SystemCall,
        SYSTEM if word == WFI => Effect::Wait,
        SYSTEM if matches!(word, SRET | MRET) => Effect::ReturnFromTrap,
        // With a source of zero it only reads, or clears every bit.
        SYSTEM
            if matches!(immediate, SSTATUS | MSTATUS)
                && matches!(bits(word, 12, 2), CSR_WRITE | CSR_SET)
                && source != 0 =>
        {
            Effect::Unmask
        }
        BRANCH => Effect::Branch(scattered(address, word, B_OFFSET)),
        JAL => go(Some(scattered(address, word, J_OFFSET))),
        JALR if bits(previous, 0, 7) == AUIPC && bits(previous, 7, 5) == source => {
            let upper = relative(address.wrapping_sub(4), previous & !0xfff, 32);
            go(Some(relative(upper, immediate, 12)))
        }
        JALR if destination == 0 && source == RA => Effect::Return,
        JALR => go(None),
        _ => Effect::None,
    }
}

fn compressed_effect(address: u64, half: u32) -> Effect {
    const C_J: (u32, u32) = (0xe003, 0xa001);
    const C_BEQZ_BNEZ: (u32, u32) = (0xc003, 0xc001);
    const C_JR: (u32, u32) = (0xf07f, 0x8002);
    const C_JALR: (u32, u32) = (0xf07f, 0x9002);
    const B_OFFSET: &[(u32, u32, u32)] = &[(12, 1, 8), (5, 2, 6), (2, 1, 5), (10, 2, 3), (3, 2, 1)];
    const J_OFFSET: &[(u32, u32, u32)] = &[
        (12, 1, 11),
        (8, 1, 10),
        (9, 2, 8),
        (6, 1, 7),
        (7, 1, 6),
        (2, 1, 5),
        (11, 1, 4),
        (3, 3, 1),
    ];

    let is = |(mask, value): (u32, u32)| half & mask == value;
    match bits(half, 7, 5) {
        _ if is(C_J) => Effect::Jump(Some(scattered(address, half, J_OFFSET))),
        _ if is(C_BEQZ_BNEZ) => Effect::Branch(scattered(address, half, B_OFFSET)),
        RA if is(C_JR) => Effect::Return,
        _ if is(C_JR) => Effect::Jump(None),
        _ if is(C_JALR) => Effect::Call(None),
        _ => Effect::None,
    }
}
