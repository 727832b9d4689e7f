// Kernels in which QEMU's blocks of code end far from where the time goes.
#define APART __attribute__((noipa))
#define FOUR(code) code code code code

char stacks[4][16384] __attribute__((aligned(16)));
volatile unsigned rounds;

#ifdef SCALE
// QEMU's fw_cfg clears 4 MiB times the scale in the one store.
APART void device(void) {
    static volatile struct { unsigned control, length; unsigned long address; } request;
    request.control = 0x0a00ff7f, request.length = (0x40 * SCALE & 255) << 8 | SCALE / 4, request.address = 0x8100000000;
    unsigned long at = (unsigned long)&request, swapped = 0;
    for (int byte = 0; byte < 8; byte++) swapped = swapped << 8 | (at >> 8 * byte & 255);
    *(volatile unsigned long *)0x10100010 = swapped;
    __asm__ volatile("nop");
}

APART void brief(void) {
    for (int i = 0; i < 2000 * SCALE; i++) __asm__ volatile("");
}

APART void lengthy(void) {
    for (int i = 0; i < 98000 * SCALE; i++) __asm__ volatile("");
}

APART void run(void) {
    for (;; rounds++) device(), brief(), lengthy();
}

#else
// It has some 250 instructions and no branch, like a round of a cipher. A turn of `run` has about 7.
APART unsigned straight(unsigned x) {
    FOUR(FOUR(FOUR(x = x * 0x9e3779b1 + 1; x ^= x >> 15;)))
    return x;
}

unsigned (*volatile pointer)(unsigned) = straight;

APART void run(void) {
    for (unsigned x = 1;; rounds++) x = pointer(x);
}
#endif
