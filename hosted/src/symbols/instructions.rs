//! Decodes machine code as far as its flow and its effects on interrupts and the stack go.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use object::Architecture;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// May unmask interrupts.
    Unmask,
    SystemCall,
    /// Sleeps until an interrupt comes.
    Wait,
    /// Goes to the address or to the next instruction.
    Branch(u64),
    /// The address is `None` if it is not in the instruction.
    Jump(Option<u64>),
    Call(Option<u64>),
    Return,
    ReturnFromTrap,
}

/// The stack pointer is followed on x86 alone, where it leads to the return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEffect {
    None,
    /// Lowers the stack pointer by so many bytes.
    Grow(i32),
    /// Changes it by an amount that is not in the instruction.
    SetStackPointer,
    /// From the stack pointer.
    SetFramePointer,
    SaveLink,
    /// Loads these from the stack.
    Restore {
        frame_pointer: bool,
        link: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub effect: Effect,
    pub stack_effect: StackEffect,
}

/// Adds the instructions of `code`, which starts at `start`, if its architecture is known.
pub fn decode(architecture: Architecture, start: u64, code: &[u8], out: &mut Vec<Instruction>) {
    let mut add =
        |address, effect, stack_effect| out.push(Instruction { address, effect, stack_effect });
    match architecture {
        Architecture::Aarch64 => {
            for (index, word) in code.as_chunks().0.iter().enumerate() {
                let address = start.wrapping_add(4 * index as u64);
                let word = u32::from_le_bytes(*word);
                add(address, aarch64(address, word), aarch64_stack(word));
            }
        }
        Architecture::Riscv32 | Architecture::Riscv64 => {
            let (mut rest, mut address, mut previous) = (code, start, 0);
            while let Some(half) = rest.first_chunk().map(|half| u16::from_le_bytes(*half)) {
                let whole = rest.first_chunk().filter(|_| half & 3 == 3);
                let word = whole.map_or(half.into(), |word| u32::from_le_bytes(*word));
                let (effect, len) = match whole {
                    Some(_) => (riscv(address, word, previous), 4),
                    None => (riscv_compressed(address, word), 2),
                };
                add(address, effect, riscv_stack(word, architecture == Architecture::Riscv64));
                (rest, address, previous) = (&rest[len..], address.wrapping_add(len as u64), word);
            }
        }
        Architecture::X86_64 | Architecture::X86_64_X32 | Architecture::I386 => {
            let bits = if architecture == Architecture::I386 { 32 } else { 64 };
            for instruction in Decoder::with_ip(bits, code, start, DecoderOptions::NONE) {
                add(instruction.ip(), x86(&instruction), x86_stack(&instruction));
            }
        }
        _ => {}
    }
}

/// The call that ends at `end`, with its target if it has one. `code_from` gives the bytes from an
/// address up to `end`.
pub fn call_before<'a>(
    architecture: Architecture,
    end: u64,
    code_from: impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<Option<u64>> {
    // The bytes to decode, and how many of them the call is. RISC-V's far call has two instructions.
    let lengths: &[(u64, u64)] = match architecture {
        Architecture::Aarch64 => &[(4, 4)],
        Architecture::Riscv32 | Architecture::Riscv64 => &[(8, 4), (4, 4), (2, 2)],
        _ => &[(5, 5), (2, 2), (3, 3), (4, 4), (6, 6), (7, 7)],
    };
    let mut decoded = Vec::new();
    lengths.iter().find_map(|(all, own)| {
        let start = end.checked_sub(*all)?;
        decoded.clear();
        decode(architecture, start, code_from(start)?, &mut decoded);
        match *decoded.last()? {
            Instruction { address, effect: Effect::Call(to), .. } if address == end - own => {
                Some(to)
            }
            _ => None,
        }
    })
}

fn x86_stack(instruction: &iced_x86::Instruction) -> StackEffect {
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

fn x86(instruction: &iced_x86::Instruction) -> Effect {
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

/// `width` bits of `word`, from bit `low` up.
fn bits(word: u32, low: u32, width: u32) -> u32 {
    word >> low & ((1 << width) - 1)
}

/// `address` plus an `offset` that is a signed number of `width` bits.
fn relative(address: u64, offset: u32, width: u32) -> u64 {
    address.wrapping_add_signed(((offset << (32 - width)) as i32 >> (32 - width)).into())
}

fn aarch64(address: u64, word: u32) -> Effect {
    // Each is a mask and what the masked bits are.
    const MSR_DAIFCLR: (u32, u32) = (0xffff_f0ff, 0xd503_40ff);
    const MSR_DAIF: (u32, u32) = (0xffff_ffe0, 0xd51b_4220);
    const MSR_ICC_PMR: (u32, u32) = (0xffff_ffe0, 0xd518_4600);
    const SVC: (u32, u32) = (0xffe0_001f, 0xd400_0001);
    const WFI: (u32, u32) = (u32::MAX, 0xd503_207f);
    const WFE: (u32, u32) = (u32::MAX, 0xd503_205f);
    const B: (u32, u32) = (0xfc00_0000, 0x1400_0000);
    const BL: (u32, u32) = (0xfc00_0000, 0x9400_0000);
    const B_COND: (u32, u32) = (0xff00_0000, 0x5400_0000);
    const CBZ_CBNZ: (u32, u32) = (0x7e00_0000, 0x3400_0000);
    const TBZ_TBNZ: (u32, u32) = (0x7e00_0000, 0x3600_0000);
    const BLR: (u32, u32) = (0xfeff_f000, 0xd63f_0000);
    const RET: (u32, u32) = (0xffff_f000, 0xd65f_0000);
    const ERET: (u32, u32) = (0xffff_f000, 0xd69f_0000);
    const BRANCH_TO_REGISTER: (u32, u32) = (0xfe00_0000, 0xd600_0000);

    let is = |(mask, value): (u32, u32)| word & mask == value;
    let target = |low, width| relative(address, bits(word, low, width) << 2, width + 2);
    match word {
        _ if is(MSR_DAIFCLR) || is(MSR_DAIF) || is(MSR_ICC_PMR) => Effect::Unmask,
        _ if is(SVC) => Effect::SystemCall,
        _ if is(WFI) || is(WFE) => Effect::Wait,
        _ if is(B) => Effect::Jump(Some(target(0, 26))),
        _ if is(BL) => Effect::Call(Some(target(0, 26))),
        _ if is(B_COND) || is(CBZ_CBNZ) => Effect::Branch(target(5, 19)),
        _ if is(TBZ_TBNZ) => Effect::Branch(target(5, 14)),
        _ if is(BLR) => Effect::Call(None),
        _ if is(RET) => Effect::Return,
        _ if is(ERET) => Effect::ReturnFromTrap,
        _ if is(BRANCH_TO_REGISTER) => Effect::Jump(None),
        _ => Effect::None,
    }
}

fn aarch64_stack(word: u32) -> StackEffect {
    const FRAME_POINTER: u32 = 29;
    const LINK: u32 = 30;
    // Each is a mask and what the masked bits are. All have the stack pointer as their base.
    const ADD_TO_FRAME_POINTER: (u32, u32) = (0xff80_03ff, 0x9100_03fd);
    const LDP_STP: (u32, u32) = (0xfe00_03e0, 0xa800_03e0);
    const LDR_STR: (u32, u32) = (0xfe80_03e0, 0xf800_03e0);

    let is = |(mask, value): (u32, u32)| word & mask == value;
    let moves = |register| {
        (is(LDP_STP) || is(LDR_STR)) && bits(word, 0, 5) == register
            || is(LDP_STP) && bits(word, 10, 5) == register
    };
    let (frame_pointer, link, is_load) =
        (moves(FRAME_POINTER), moves(LINK), bits(word, 22, 1) == 1);
    match word {
        _ if is(ADD_TO_FRAME_POINTER) => StackEffect::SetFramePointer,
        _ if is_load && (frame_pointer || link) => StackEffect::Restore { frame_pointer, link },
        _ if link => StackEffect::SaveLink,
        _ => StackEffect::None,
    }
}

/// `word` may be a compressed instruction.
fn riscv_stack(word: u32, is_64_bit: bool) -> StackEffect {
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
        Some(RISCV_RA) => StackEffect::Restore { frame_pointer: false, link: true },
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

const RISCV_RA: u32 = 1;

fn riscv(address: u64, word: u32, previous: u32) -> Effect {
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
        JALR if destination == 0 && source == RISCV_RA => Effect::Return,
        JALR => go(None),
        _ => Effect::None,
    }
}

fn riscv_compressed(address: u64, half: u32) -> Effect {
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
        RISCV_RA if is(C_JR) => Effect::Return,
        _ if is(C_JR) => Effect::Jump(None),
        _ if is(C_JALR) => Effect::Call(None),
        _ => Effect::None,
    }
}
