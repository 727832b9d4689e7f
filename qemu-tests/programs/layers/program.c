// Its builds differ in one constant, and not in the loop.
#include "layers.h"

APART static void NAME(void) { WORK(TIMES); }

#ifdef LIBRARY
// Its page is the same in all builds.
APART __attribute__((section(".text.library"), aligned(4096))) static void library(long times) { WORK(times); }
#endif

ENTRY void _start(void) {
    NAME();
#ifdef LIBRARY
    library(TIMES);
#endif
    __asm__ volatile("ecall");
}
