// The firmware starts one hart here, in S-mode, with its number in a0. QEMU has zeroed .bss.
.section .text.boot, "ax"
.global _start
.type _start, %function
_start:
    mv tp, a0
    addi t0, tp, 1
    slli t0, t0, {stack_shift}
    la sp, {stacks}
    add sp, sp, t0
    li s0, 0
    li ra, 0
    tail {supervisor_boot}
.size _start, . - _start
