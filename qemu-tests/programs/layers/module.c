#include "layers.h"

APART static void in_module(void) { WORK(1); }

ENTRY void _start(void (*service)(void)) {
    in_module();
    service();
    in_module();
}
