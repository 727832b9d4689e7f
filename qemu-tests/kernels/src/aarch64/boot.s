// Every CPU starts here, at any level but EL0. QEMU has zeroed .bss.
.section .text.boot, "ax"
.global _start
.type _start, %function
_start:
    mrs x0, mpidr_el1
    and x0, x0, #0xff
    msr tpidr_el1, x0
    ldr x1, ={stacks} + {stack_bytes}
    mov x2, #{stack_bytes}
    madd x1, x0, x2, x1
    mov sp, x1
    mov x29, xzr
    bl {boot}
.size _start, . - _start

// Saves what a call may change, and passes on the interrupted frame pointer and link register.
.macro interrupt handler
    .balign 128
    stp x0, x1, [sp, #-160]!
    stp x2, x3, [sp, #16]
    stp x4, x5, [sp, #32]
    stp x6, x7, [sp, #48]
    stp x8, x9, [sp, #64]
    stp x10, x11, [sp, #80]
    stp x12, x13, [sp, #96]
    stp x14, x15, [sp, #112]
    stp x16, x17, [sp, #128]
    stp x18, x30, [sp, #144]
    mov x0, x29
    mov x1, x30
    bl \handler
    ldp x18, x30, [sp, #144]
    ldp x16, x17, [sp, #128]
    ldp x14, x15, [sp, #112]
    ldp x12, x13, [sp, #96]
    ldp x10, x11, [sp, #80]
    ldp x8, x9, [sp, #64]
    ldp x6, x7, [sp, #48]
    ldp x4, x5, [sp, #32]
    ldp x2, x3, [sp, #16]
    ldp x0, x1, [sp], #160
    eret
.endm

.macro jump target
    .balign 128
    b \target
.endm

.text
.balign 2048
.global vectors
vectors:
    .rept 5
    jump {fault}
    .endr
    interrupt interrupt_irq
    interrupt interrupt_fiq
    jump {fault}
    jump system_call
    interrupt interrupt_irq
    interrupt interrupt_fiq
    .rept 5
    jump {fault}
    .endr

// enter_user(entry, stack, exit): runs entry at EL0 until it returns to exit.
.global enter_user
.type enter_user, %function
enter_user:
    stp x29, x30, [sp, #-16]!
    msr elr_el1, x0
    msr sp_el0, x1
    msr spsr_el1, xzr
    mov x29, xzr
    mov x30, x2
    eret
.size enter_user, . - enter_user

.global user_exit
.type user_exit, %function
user_exit:
    mov x0, xzr
    svc #0
.size user_exit, . - user_exit

// Calls the kernel function in x0 with the user's PC, x29 and x30. 0 leaves user mode.
.type system_call, %function
system_call:
    cbz x0, 1f
    mrs x1, elr_el1
    stp x29, x30, [sp, #-16]!
    mov x2, x29
    mov x3, x30
    mov x29, xzr
    bl {system_call}
    ldp x29, x30, [sp], #16
    eret
1:  ldp x29, x30, [sp], #16
    ret
.size system_call, . - system_call
