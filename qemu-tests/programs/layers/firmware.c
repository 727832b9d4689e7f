#include "layers.h"

__asm__(".section .text.start, \"ax\"\n.globl _start\n_start: lla sp, stack_top\ncall boot\n.text");

// On a page of its own, which first runs when the kernel does.
__attribute__((aligned(4096))) APART static void firmware_service(void) { WORK(1); }

__attribute__((interrupt("machine"), aligned(4))) static void firmware_trap(void) {
    firmware_service();
    __asm__ volatile("csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0" ::: "t0");
}

ENTRY APART void boot(void) {
    // Like GRUB, it runs code of its own in a gap of the kernel's first page.
    *(volatile int *)(LOAD + 4092) = 0x8067;
    __asm__ volatile("fence.i" ::: "memory");
    ((void (*)(void))(LOAD + 4092))();
    WORK(200);
    WRITE(pmpaddr0, -1l);
    WRITE(pmpcfg0, 0x1f);
    WRITE(medeleg, 1 << 8);
    WRITE(mtvec, firmware_trap);
    WRITE(mepc, LOAD);
    WRITE(mstatus, 1 << 11);
    __asm__ volatile("mret");
}
