// A PC that QEMU's -kernel starts by the Multiboot protocol.

    .section .text.boot, "ax"
    .long 0x1badb002, 0, -0x1badb002
    .global _start
    .type _start, @function
_start:
    lgdt segments_pointer
    ljmp $8, $1f
1:  xor %ebp, %ebp
    mov $stack_high, %esp
    call kernel_main
    .size _start, . - _start

    .global tick_entry
tick_entry:
    pusha
    mov %esp, %ebx
    and $-16, %esp // perfmon's code expects the stack to be aligned at each call.
    sub $12, %esp
    push %ebx
    cld
    call on_tick
    mov %ebx, %esp
    popa
    iret

    .data
    .balign 8
segments:
    .quad 0, 0x00cf9a000000ffff
segments_pointer:
    .short 15
    .long segments
