// Kernels for RISC-V that do something with their machine, in the way that a macro picks.
#define APART __attribute__((noipa))

char stacks[5][16384] __attribute__((aligned(16)));

APART void work(long rounds) {
    while (rounds--) __asm__ volatile("");
}

#if defined(CLUSTERS)
APART void run(long cpu) {
    for (;;) cpu ? work(10000) : ({ __asm__ volatile("wfi"); });
}

#elif defined(RESET)
APART void after_reset(void) {
    for (;;) {}
}

// It does little but touch a device, so that it mostly asks for the reset as a pause begins.
APART void run(void) {
    for (int i = 0; i < 20000; i++) (void)*(volatile char *)0x10000005;
    *(volatile int *)0x100000 = 0x7777;
    after_reset();
}
#endif
