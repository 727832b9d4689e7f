// QEMU's virt machine, at EL1.

    .section .text.boot, "ax"
    .global _start
    .type _start, %function
_start:
    ldr x0, =stack_high
    mov sp, x0
    adr x0, vectors
    msr vbar_el1, x0
    mov x29, #0
    bl kernel_main
    .size _start, . - _start

    .balign 0x800
vectors:
    .skip 0x300 // To the FIQ from this level.
    stp x29, x30, [sp, #-176]!
    stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    stp x4, x5, [sp, #48]
    stp x6, x7, [sp, #64]
    stp x8, x9, [sp, #80]
    stp x10, x11, [sp, #96]
    stp x12, x13, [sp, #112]
    stp x14, x15, [sp, #128]
    stp x16, x17, [sp, #144]
    str x18, [sp, #160]
    mov x0, x29
    mov x1, x30
    bl on_fiq
    ldr x18, [sp, #160]
    ldp x16, x17, [sp, #144]
    ldp x14, x15, [sp, #128]
    ldp x12, x13, [sp, #112]
    ldp x10, x11, [sp, #96]
    ldp x8, x9, [sp, #80]
    ldp x6, x7, [sp, #64]
    ldp x4, x5, [sp, #48]
    ldp x2, x3, [sp, #32]
    ldp x0, x1, [sp, #16]
    ldp x29, x30, [sp], #176
    eret
