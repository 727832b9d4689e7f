// Ticks from the PIT. They are ordinary interrupts, so code that masks those is not seen.

#include "board.h"

struct trap { uint32_t edi, esi, ebp, esp, ebx, edx, ecx, eax, eip, cs, eflags; };

static void out(uint16_t port, uint8_t byte) {
    __asm__ volatile("outb %0, %1" : : "a"(byte), "Nd"(port));
}

void on_tick(const struct trap *trap) {
    static struct perfmon_context context = {
        .size = sizeof context, .low = (size_t)stack_low, .high = (size_t)stack_high,
    };
    context.at.pc = trap->eip;
    context.at.frame = trap->ebp;
    context.at.link = (uintptr_t)(trap + 1);
    perfmon_tick(0, &context);
    out(0x20, 0x20);
}

static uint64_t now(void) { return __builtin_ia32_rdtsc(); }

void board_describe(struct perfmon_setup *setup) {
    setup->source = PERFMON_SOURCE_TIMER;
    setup->now = now;
}

int board_route_interrupt(void) {
    extern char tick_entry[];
    static uint64_t gates[9]; // The firmware has left IRQ 0 on vector 8.
    uint64_t entry = (uintptr_t)tick_entry;
    gates[8] = (entry & 0xffff) | 8 << 16 | 0x8eULL << 40 | entry >> 16 << 48;
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof gates - 1, gates};
    out(0x43, 0x34), out(0x40, 113), out(0x40, 0); // About 10,000 ticks a second.
    out(0x21, 0xfe);
    __asm__ volatile("lidt %0; sti" : : "m"(table) : "memory");
    return 0;
}

void board_masked(void (*work)(void *), void *argument) {
    __asm__ volatile("cli");
    work(argument);
    __asm__ volatile("sti");
}

void board_put(char byte) { out(0x3f8, byte); }

void board_exit(void) { out(0xf4, 0x10); }

// The library for 32-bit x86 imports these, as GCC's own code may.

void *memset(void *to, int byte, size_t len) {
    for (volatile char *at = to; len--;) *at++ = byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t len) {
    while (len--) ((volatile char *)to)[len] = ((const char *)from)[len];
    return to;
}

int memcmp(const void *one, const void *other, size_t len) {
    for (const unsigned char *left = one, *right = other; len--; left++, right++)
        if (*left != *right) return *left - *right;
    return 0;
}
