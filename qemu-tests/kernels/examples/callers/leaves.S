/* Functions with no frame. Only `asm_saves`, which moves the stack pointer, has unwind tables. */

.cfi_sections .debug_frame
.text

.macro function name
.global \name
.type \name, %function
\name:
.endm

.macro end name
    ret
.size \name, . - \name
.endm

#if defined(__aarch64__)

function asm_leaf
    eor x0, x0, x0, lsr #3
    add x0, x0, #1
end asm_leaf

function asm_saves
    .cfi_startproc
    stp x19, x20, [sp, #-16]!
    .cfi_adjust_cfa_offset 16
    add x19, x0, #1
    mul x0, x0, x19
    ldp x19, x20, [sp], #16
    .cfi_adjust_cfa_offset -16
end asm_saves
    .cfi_endproc

function asm_system_call
    svc #0
end asm_system_call

#elif defined(__riscv)

function asm_leaf
    xori a0, a0, 3
    addi a0, a0, 1
end asm_leaf

function asm_saves
    .cfi_startproc
    addi sp, sp, -16
    .cfi_adjust_cfa_offset 16
    sd s1, 0(sp)
    addi s1, a0, 1
    mul a0, a0, s1
    ld s1, 0(sp)
    addi sp, sp, 16
    .cfi_adjust_cfa_offset -16
end asm_saves
    .cfi_endproc

function asm_system_call
    ecall
end asm_system_call

#else

function asm_leaf
    lea 1(%rdi), %rax
    xor $3, %rax
end asm_leaf

function asm_saves
    .cfi_startproc
    push %rbx
    .cfi_adjust_cfa_offset 8
    push %r12
    .cfi_adjust_cfa_offset 8
    mov $2, %ebx
1:  lea (%rdi, %rbx), %rax
    dec %ebx
    jnz 1b
    pop %r12
    .cfi_adjust_cfa_offset -8
    pop %rbx
    .cfi_adjust_cfa_offset -8
end asm_saves
    .cfi_endproc

function asm_system_call
    mov %rdi, %rax
    int $0x80
end asm_system_call

#endif

.section .note.GNU-stack, "", %progbits
