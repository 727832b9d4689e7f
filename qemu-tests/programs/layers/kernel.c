#include "layers.h"

#define PAGE 4096
#define HIGH (0xffffffc000000000 - 0x80000000)
#define ENTRY_FOR(page, bits) ((word)(page) >> 12 << 10 | (bits))
#define EMBED(name) __asm__(".data\n.balign 4096\n" #name ": .incbin \"" #name ".bin\"\n.balign 4096\n.text")

EMBED(module);
EMBED(sorter);
EMBED(packer);
extern char module[], sorter[], packer[];
extern volatile int site[];
static word tables[3][512] __attribute__((aligned(PAGE))), user_stack[512] __attribute__((aligned(PAGE)));

// A trap comes back as if `enter_user` had returned.
void enter_user(void), from_user(void);
__asm__(".section .text.start, \"ax\"\n.globl _start\n_start: lla sp, stack_top\ncall kmain\n.text\n"
        "enter_user: addi sp, sp, -16\nsd ra, (sp)\ncsrw sscratch, sp\nli sp, 0x13000\nsret\n"
        ".balign 4\nfrom_user: csrr sp, sscratch\nld ra, (sp)\naddi sp, sp, 16\nret");

#ifdef OTHER_BUILD
APART void moves_the_rest(void) { WORK(1); }
#endif
APART static void before_the_mmu(void) { WORK(1); }
APART static void service(void) { WORK(1); }

APART static void patched(void) {
    __asm__ volatile(".balign 4\nsite: .fill 5, 4, 0");
    WORK(1);
}

APART static void run_program(word page) {
    tables[2][16] = ENTRY_FOR(page, 0xdb);
    tables[2][17] = ENTRY_FOR(page + PAGE, 0xdb);
    WRITE(sepc, 0x10000);
    WRITE(stvec, from_user);
    __asm__ volatile("sfence.vma; csrc sstatus, %0" ::"r"(1 << 8) : "memory");
    enter_user();
}

APART static void high_half(void) {
    patched();
    ((void (*)(void (*)(void)))module)(service);
    __asm__ volatile("ecall");
    run_program((word)sorter - HIGH);
    run_program((word)packer - HIGH);
}

APART void kmain(void) {
    for (int i = 0; i < 5; i++) site[i] = 0x13;
    tables[0][2] = tables[0][256] = ENTRY_FOR(0x80000000, 0xcf);
    tables[0][0] = ENTRY_FOR(tables[1], 1);
    tables[1][0] = ENTRY_FOR(tables[2], 1);
    tables[2][18] = ENTRY_FOR(user_stack, 0xd7);
    void (*volatile high)(void) = (void (*)(void))((word)high_half + HIGH);
    for (long round = 0; round < ROUNDS; round++) {
        __asm__ volatile("fence.i" ::: "memory");
        before_the_mmu();
        WRITE(satp, 8ul << 60 | (word)tables[0] >> 12);
        high();
        WRITE(satp, 0);
    }
    *(volatile int *)0x100000 = 0x5555;
    for (;;) {}
}
