// A kernel with no perfmon in it. It never unmasks interrupts, and is built with no frame pointers.
//
// Three quarters of its time go to `leaf` from `heavy`, and one from `light`. With EACH_CPU, the
// first three CPUs run one function each and the fourth halts.
#define APART __attribute__((noipa))

char stacks[4][16384] __attribute__((aligned(16)));

APART void leaf(long rounds) {
    while (rounds--) __asm__ volatile("");
}

#define CALLER(name, rounds)          \
    APART void name(void) {           \
        volatile char locals[48];     \
        locals[0] = 0;                \
        leaf(rounds);                 \
        locals[1] = locals[0];        \
    }

#ifdef OTHER_BUILD
CALLER(moves_the_rest, 1)
#endif
CALLER(heavy, 30000)
CALLER(light, 10000)
CALLER(third, 20000)

// A report cannot tell from the code alone whom this calls.
void (*volatile callers[])(void) = {heavy, light, third};

APART void run(long cpu) {
#if defined(EACH_CPU)
    while (cpu < 3) callers[cpu]();
    for (;;) __asm__ volatile("wfi");
#elif defined(WILD)
    // Both pointers lead into the UART.
    __asm__ volatile("li sp, 0x10000000; li s0, 0x10000010; call heavy_in_registers" ::"r"(cpu));
#elif defined(REBOOT)
    for (cpu = 0; cpu < 300; cpu++) callers[0](), callers[1]();
    __asm__ volatile("outb %0, $0x64" ::"a"((char)0xfe));
#else
    for (;; cpu++) callers[cpu & 1]();
#endif
}
