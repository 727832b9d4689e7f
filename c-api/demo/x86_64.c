// NMIs from the PMU or, where there is none, from the HPET.

#include "board.h"

struct trap { uint64_t rip, cs, rflags, rsp; };

// A kernel with user programs gives its NMIs a stack of their own.
void on_nmi(const struct trap *trap, uintptr_t rbp) {
    static struct perfmon_context context = {
        .size = sizeof context, .low = (size_t)stack_low, .high = (size_t)stack_high,
    };
    context.at.pc = trap->rip;
    context.at.frame = rbp;
    context.at.link = trap->rsp;
    context.user = trap->cs & 3;
    context.masked = !(trap->rflags & 0x200);
    if (perfmon_nmi_timer_claim(0)) perfmon_tick(0, &context);
    perfmon_interrupt(0, &context);
}

static void out(uint16_t port, uint8_t byte) {
    __asm__ volatile("outb %0, %1" : : "a"(byte), "Nd"(port));
}

void board_describe(struct perfmon_setup *setup) {
    setup->xapic = 0xfee00000;
    setup->hpet = 0xfed00000;
}

int board_route_interrupt(void) {
    extern char nmi_entry[];
    static uint64_t gates[6];
    uint64_t entry = (uintptr_t)nmi_entry;
    gates[4] = (entry & 0xffff) | 8 << 16 | 0x8eULL << 40 | entry >> 16 << 48;
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof gates - 1, gates};
    out(0x21, 0xff);                          // The old interrupt controller is not used.
    *(volatile uint32_t *)0xfee000f0 = 0x1ff; // The local APIC is.
    __asm__ volatile("lidt %0; sti" : : "m"(table) : "memory");
    return perfmon_has_pmu(0) ? 0 : perfmon_nmi_timer_start(0);
}

void board_masked(void (*work)(void *), void *argument) {
    __asm__ volatile("cli");
    work(argument);
    __asm__ volatile("sti");
}

void board_put(char byte) { out(0x3f8, byte); }

void board_exit(void) { out(0xf4, 0x10); }
