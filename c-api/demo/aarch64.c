// The PMU's interrupt as an FIQ, on a GICv2.

#include "board.h"

// There is nothing to acknowledge. It is weak so that a benchmark can have its own.
__attribute__((weak)) void on_fiq(uintptr_t x29, uintptr_t x30) {
    static struct perfmon_context context = {
        .size = sizeof context, .low = (size_t)stack_low, .high = (size_t)stack_high,
    };
    context.at.frame = x29;
    context.at.link = x30;
    perfmon_interrupt(0, &context);
}

void board_describe(struct perfmon_setup *setup) { setup->source = PERFMON_SOURCE_PMU; }

int board_route_interrupt(void) {
    *(volatile uint32_t *)0x08010004 = 0xff; // The priority mask is closed at reset.
    int error = perfmon_gic_route(2, 0x08000000, 0x08010000, 23, PERFMON_AS_FIQ);
    __asm__ volatile("msr daifclr, #3");
    return error;
}

void board_masked(void (*work)(void *), void *argument) {
    __asm__ volatile("msr daifset, #2");
    work(argument);
    __asm__ volatile("msr daifclr, #2");
}

void board_put(char byte) { *(volatile char *)0x09000000 = byte; }

void board_exit(void) {
    register uintptr_t system_off __asm__("x0") = 0x84000008;
    __asm__ volatile("hvc #0" : : "r"(system_off));
}
