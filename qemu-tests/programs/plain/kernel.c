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

#if defined(KEYS) || defined(DISK)
static void out(short port, char value) { __asm__ volatile("outb %0, %1" ::"a"(value), "d"(port)); }

static char in(short port) {
    char value;
    __asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port));
    return value;
}

APART void echo_key(void) { out(0xe9, in(0x60)); }

// Returns how many milliseconds it waited, by the HPET.
APART unsigned read_sector(void) {
    volatile unsigned *hpet = (unsigned *)0xfed00000;
    hpet[4] = 1;
    unsigned began = hpet[60];
    out(0x1f6, 0xe0), out(0x1f2, 1), out(0x1f3, 0), out(0x1f4, 0), out(0x1f5, 0), out(0x1f7, 0x20);
    while (in(0x1f7) & 0x80) leaf(1000);
    unsigned waited = (hpet[60] - began) / 100000;
    for (int i = 0; i < 256; i++) __asm__ volatile("inw %%dx, %%ax" ::"d"(0x1f0) : "eax");
    return waited < 100 ? waited : 100;
}
#endif

APART void run(long cpu) {
#if defined(EACH_CPU)
    while (cpu < 3) callers[cpu]();
    for (;;) __asm__ volatile("wfi");
#elif defined(WILD)
    // Both pointers lead into the UART.
    __asm__ volatile("li sp, 0x10000000; li s0, 0x10000010; call heavy_in_registers" ::"r"(cpu));
#elif defined(KEYS)
    for (out(0xe9, cpu);; echo_key())
        while (!(in(0x64) & 1)) leaf(1000);
#elif defined(DISK)
    for (cpu = 0; cpu < 10; cpu++) out(0xe9, read_sector());
    out(0x64, 0xfe);
#elif defined(CLUSTERS)
    if (cpu == 0) return;
    for (cpu = 0; cpu < 200; cpu++) callers[cpu & 1]();
    // On `sifive_u`, this pin resets the board when it falls.
    volatile unsigned *pins = (unsigned *)0x10060000;
    pins[3] = pins[2] = 1 << 10;
    pins[3] = 0;
#elif defined(REBOOT)
    for (cpu = 0; cpu < 300; cpu++) callers[0](), callers[1]();
    __asm__ volatile("outb %0, $0x64" ::"a"((char)0xfe));
#else
    for (;; cpu++) callers[cpu & 1]();
#endif
}
