// QEMU enters a PVH kernel in 32-bit protected mode, with its start information at ebx.
.section .note.Xen, "a", @note
    .balign 4
    .long 4, 4, 18
    .asciz "Xen"
    .long _start

.section .text.boot, "ax"
.code32
.global _start
.type _start, @function
_start:
    mov %ebx, start_info
    lgdt gdt_pointer
enter_long_mode:
    mov $0x10, %ax
    mov %ax, %ds
    mov %ax, %es
    mov %ax, %ss
    mov $0x20, %eax             // PAE
    mov %eax, %cr4
    mov $top_table, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx       // EFER.LME
    rdmsr
    or $0x100, %eax
    wrmsr
    mov $0x80000011, %eax       // Paging, with caches on.
    mov %eax, %cr0
    ljmp $0x08, $1f
.code64
1:  mov $0xfee00020, %eax       // The APIC id is the CPU's number.
    mov (%rax), %eax
    shr $24, %eax
    inc %eax
    imul ${stack_bytes}, %eax
    lea {stacks}(%rax), %rsp
    xor %ebp, %ebp
    call {boot}
.size _start, . - _start

// Copied below 1 MiB, where the other CPUs start in real mode.
.code16
.global trampoline, trampoline_end
trampoline:
    lgdtl %cs:gdt_pointer - trampoline
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl $0x28, $enter_long_mode
gdt_pointer:
    .word gdt_end - gdt - 1
    .long gdt
trampoline_end:
.code64

// Saves what a call may change, and passes on the saved registers.
// With `frame`, it makes a frame record as an `extern "x86-interrupt"` function does.
.macro interrupt name, handler, frame=1, acknowledge=0
.global \name
.type \name, @function
\name:
    push %rbp
    .if \frame
    mov %rsp, %rbp
    .endif
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .endr
    mov %rsp, %rdi
    cld
    call \handler
    .if \acknowledge
    mov $0xfee000b0, %eax       // The APIC's end of interrupt.
    movl $0, (%rax)
    .endif
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax, rbp
    pop %\register
    .endr
    iretq
.size \name, . - \name
.endm

.text
interrupt step_entry, {step}
interrupt nmi_entry, interrupt_nmi
interrupt timer_entry, interrupt_timer, acknowledge=1
interrupt call_entry, {call}, acknowledge=1
interrupt system_call_entry, {system_call}, frame=0
.global system_call_entry_end
system_call_entry_end:

// Calls rax, with interrupts masked. At either end it runs in ring 0 on the user's stack and GS.
.global syscall_entry
.type syscall_entry, @function
syscall_entry:
    swapgs
    mov %rsp, %gs:{user_stack}
    mov %gs:{kernel_stack}, %rsp
    push %rcx
    push %r11
    call *%rax
    pop %r11
    pop %rcx
    mov %gs:{user_stack}, %rsp
    swapgs
    sysretq
.size syscall_entry, . - syscall_entry

.global fault_entry
fault_entry:
    mov %rsp, %rdi
    call {fault}

// enter_user(entry, stack, exit): runs entry in ring 3 until it returns to exit.
.global enter_user
.type enter_user, @function
enter_user:
    push %rbp
    mov %rsp, %gs:{kernel_stack}
    mov %rdx, -8(%rsi)
    sub $8, %rsi
    push $0x1b
    push %rsi
    push $0x202
    push $0x23
    push %rdi
    xor %ebp, %ebp
    swapgs
    iretq
.size enter_user, . - enter_user

.global user_exit, leave_user_entry
user_exit:
    int $0x81
leave_user_entry:
    swapgs
    mov %gs:{kernel_stack}, %rsp
    pop %rbp
    ret

.data
.balign 4096
// The first GiB is mapped three times: in place, 1 GiB up and in the higher half. The HPET and
// the APIC are mapped in place.
top_table:
    .quad low_table + 7
    .fill 510, 8, 0
    .quad high_table + 3
low_table:
    .quad ram_table + 7, ram_table + 7, 0, device_table + 3
    .fill 508, 8, 0
high_table:
    .fill 510, 8, 0
    .quad ram_table + 3, 0
ram_table:
    .set page, 0
    .rept 512
    .quad page << 21 | 0x87
    .set page, page + 1
    .endr
device_table:
    .fill 502, 8, 0
    .quad 0xfec00000 | 0x9b
    .quad 0xfee00000 | 0x9b
    .fill 8, 8, 0

// Kernel code and data, user data and code, 32-bit code, and each CPU's task state.
.global gdt, start_info
gdt:
    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cff3000000ffff, 0x00affb000000ffff
    .quad 0x00cf9b000000ffff
    .fill 2 * {cpus}, 8, 0
gdt_end:
start_info:
    .long 0
