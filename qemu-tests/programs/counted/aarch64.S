#include "function.S"

.macro step; add x9, x9, #1; .endm
.macro set_count count; mov x10, #\count; .endm
.macro again label; subs x10, x10, #1; b.ne \label; .endm
.macro load_from_argument; ldr w11, [x0]; .endm
.macro store_to_argument; str wzr, [x0]; .endm
.macro advance_argument bytes; add x0, x0, #\bytes; .endm
.macro jump_to label; b \label; .endm
.macro jump_to_argument; br x0; .endm
.macro call_kernel; svc #0; .endm
.macro call_from_user; svc #0; .endm
.macro wait_for_interrupt; wfi; .endm
.macro mask; msr daifset, #2; .endm
.macro unmask; msr daifclr, #2; .endm

// Applies `operation` to pairs of registers, and to their places from `base` + `offset` on.
.macro pairs operation, base, offset, first, second, rest:vararg
    \operation x\first, x\second, [\base, #\offset]
    .ifnb \rest
    pairs \operation, \base, (\offset + 16), \rest
    .endif
.endm
#define PRESERVED 9, 30, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 18
#define FROM_X2 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, \
    24, 25, 26, 27, 28, 29

.section .text.start, "ax"
function _start
    mrs x0, mpidr_el1
    and x0, x0, #1
    adr x1, boot_stacks + 8192
    add x1, x1, x0, lsl #13
    mov sp, x1
    bl run
1:  wfi
    b 1b
end _start

.text
.balign 2048
function trap_entry
    .rept 4
    .irp is_irq, 0, 1, 0, 0
    .balign 128
    sub sp, sp, #36 * 8
    stp x0, x1, [sp]
    mov x1, #\is_irq
    b 1f
    .endr
    .endr
1:  str x1, [sp, #34 * 8]
    pairs stp, sp, 16, FROM_X2
    mrs x0, sp_el0
    mrs x1, elr_el1
    mrs x2, spsr_el1
    pairs stp, sp, (30 * 8), 30, 0, 1, 2
    mov x0, sp
    bl trap
    cmp sp, x0
    b.eq 2f
    mov sp, x0
.Lunlock:
    adr x0, scheduler_lock
    stlr wzr, [x0]
2:  pairs ldp, sp, (30 * 8), 30, 0, 1, 2
    msr sp_el0, x0
    msr elr_el1, x1
    msr spsr_el1, x2
    pairs ldp, sp, 0, 0, 1, FROM_X2
    add sp, sp, #36 * 8
    eret
end trap_entry

function first_return
    b .Lunlock
end first_return

function switch_context
    mov x9, sp
    pairs stp, x0, 0, PRESERVED
    pairs ldp, x1, 0, PRESERVED
    mov sp, x9
    ret
end switch_context

function set_jump
    mov x9, sp
    pairs stp, x0, 0, PRESERVED
    mov x0, #0
    ret
end set_jump

function long_jump
    pairs ldp, x0, 0, PRESERVED
    mov sp, x9
    mov x0, #1
    br x30
end long_jump

#include "leaves.S"
