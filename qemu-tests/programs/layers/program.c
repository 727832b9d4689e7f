// Its builds differ in one constant, and not in the loop.
#include "layers.h"

APART static void NAME(void) { WORK(TIMES); }

ENTRY void _start(void) {
    NAME();
    __asm__ volatile("ecall");
}
