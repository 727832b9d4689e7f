#include "function.S"

#if __riscv_xlen == 64
#define LOAD ld
#define STORE sd
#else
#define LOAD lw
#define STORE sw
#endif
#define WORD (__riscv_xlen / 8)

.macro step; addi t1, t1, 1; .endm
.macro set_count count; li t2, \count; .endm
.macro again label; addi t2, t2, -1; bnez t2, \label; .endm
.macro load_from_argument; lb t3, (a0); .endm
.macro store_to_argument; sb zero, (a0); .endm
.macro advance_argument bytes; addi a0, a0, \bytes; .endm
.macro jump_to label; j \label; .endm
.macro jump_to_argument; jr a0; .endm
.macro call_kernel; ecall; .endm
.macro call_from_user; ecall; .endm
.macro wait_for_interrupt; wfi; .endm
.macro mask; csrci sstatus, 2; .endm
.macro unmask; csrsi sstatus, 2; .endm

.macro preserved operation, base
    .set .Lplace, 0
    .irp register, sp, ra, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11
    \operation \register, .Lplace(\base)
    .set .Lplace, .Lplace + WORD
    .endr
.endm

// All but sp, and tp, which has the CPU's number.
.macro framed operation
    .irp n, 1,3,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \operation x\n, \n * WORD(sp)
    .endr
.endm

.section .text.start, "ax"
function _start
    csrr tp, mhartid
    beqz tp, 2f
    csrwi mie, 8
1:  wfi
    csrr t1, mip
    andi t1, t1, 8
    beqz t1, 1b
    csrwi mie, 0
    // Supervisor mode gets all memory, traps and counters, and its own timer.
2:  li t1, -1
    csrw pmpaddr0, t1
    csrwi pmpcfg0, 0x1f
    csrw medeleg, t1
    csrw mideleg, t1
    csrw mcounteren, t1
    slli t1, t1, __riscv_xlen - 1
#if __riscv_xlen == 64
    csrs menvcfg, t1
#else
    csrs menvcfgh, t1
    csrw stimecmph, zero
#endif
    li t1, 1 << 11
    csrw mstatus, t1
    lla t1, 3f
    csrw mepc, t1
    mret
3:  lla sp, boot_stacks + 8192
    slli t1, tp, 13
    add sp, sp, t1
    mv a0, tp
    call run
4:  wfi
    j 4b
end _start

.text
// sscratch has the kernel's stack while the user runs, and else 0.
.balign 4
function trap_entry
    csrrw sp, sscratch, sp
    bnez sp, 1f
    csrr sp, sscratch
1:  addi sp, sp, -36 * WORD
    framed STORE
    csrrw t1, sscratch, zero
    STORE t1, 2 * WORD(sp)
    csrr t1, sepc
    STORE t1, (sp)
    csrr t1, sstatus
    STORE t1, 32 * WORD(sp)
    mv a0, sp
    call trap
    beq a0, sp, 2f
    mv sp, a0
.Lunlock:
    lla t1, scheduler_lock
    amoswap.w.rl zero, zero, (t1)
2:  LOAD t1, (sp)
    csrw sepc, t1
    LOAD t1, 32 * WORD(sp)
    csrw sstatus, t1
    andi t1, t1, 0x100
    bnez t1, 3f
    addi t1, sp, 36 * WORD
    csrw sscratch, t1
3:  framed LOAD
    LOAD sp, 2 * WORD(sp)
    sret
end trap_entry

function first_return
    j .Lunlock
end first_return

function switch_context
    preserved STORE, a0
    preserved LOAD, a1
    ret
end switch_context

function set_jump
    preserved STORE, a0
    li a0, 0
    ret
end set_jump

function long_jump
    preserved LOAD, a0
    li a0, 1
    ret
end long_jump

#include "leaves.S"
