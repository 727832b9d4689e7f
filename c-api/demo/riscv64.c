// The counters' overflow, taken in M-mode. The driver enables its interrupt.

#include "board.h"

void on_overflow(uintptr_t s0, uintptr_t ra) {
    static struct perfmon_context context = {
        .size = sizeof context, .low = (size_t)stack_low, .high = (size_t)stack_high,
    };
    context.at.frame = s0;
    context.at.link = ra;
    perfmon_interrupt(0, &context);
}

static uint64_t now(void) { return *(volatile uint64_t *)0x0200bff8; }

void board_describe(struct perfmon_setup *setup) {
    setup->now = now;
    setup->ticks_per_second = 10000000;
}

int board_route_interrupt(void) {
    __asm__ volatile("csrsi mstatus, 8");
    return 0;
}

// This masks the overflow too, because the kernel runs in M-mode itself.
void board_masked(void (*work)(void *), void *argument) {
    __asm__ volatile("csrci mstatus, 8");
    work(argument);
    __asm__ volatile("csrsi mstatus, 8");
}

void board_put(char byte) { *(volatile char *)0x10000000 = byte; }

void board_exit(void) { *(volatile uint32_t *)0x100000 = 0x5555; }
