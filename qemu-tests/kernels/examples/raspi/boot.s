// QEMU starts every core of an ELF kernel here, at EL3, and has zeroed .bss.
.global __load_address
.set __load_address, 0x80000

.section .text.boot, "ax"
.global _start
_start:
    mrs x0, mpidr_el1
    tst x0, #3
    b.eq 2f
1:  wfi
    b 1b

    // Goes down to non-secure EL1, with all interrupts masked.
2:  mov x0, #(1 << 10 | 1)
    msr scr_el3, x0
    mov x0, #(1 << 31)
    msr hcr_el2, x0
    mov x0, #0x3c5
    msr spsr_el3, x0
    adr x0, 3f
    msr elr_el3, x0
    eret

3:  ldr x0, =vectors
    msr vbar_el1, x0
    ldr x0, =_start
    mov sp, x0
    mov x29, xzr
    bl {boot}

.macro each_saved instruction
    .set offset, 0
    .irp pair, "x0, x1", "x2, x3", "x4, x5", "x6, x7", "x8, x9", "x10, x11", "x12, x13", "x14, x15", "x16, x17", "x18, x30"
        \instruction \pair, [sp, #offset]
        .set offset, offset + 16
    .endr
.endm

.macro vector handler
    .balign 128
    sub sp, sp, #160
    each_saved stp
    bl \handler
    each_saved ldp
    add sp, sp, #160
    eret
.endm

.text
.balign 2048
vectors:
    .rept 5
    vector {fault}
    .endr
    vector {irq}
    vector {fiq}
    .rept 9
    vector {fault}
    .endr
