// What main.c needs of each board.

#include <perfmon.h>

extern char stack_low[], stack_high[];

// Fills in the board's part of the set-up.
void board_describe(struct perfmon_setup *setup);
// Wires the sampling interrupt to a handler that calls perfmon.
int board_route_interrupt(void);
// Calls `work` with the kernel's own interrupts masked.
void board_masked(void (*work)(void *), void *argument);
void board_put(char byte);
void board_exit(void);

// Spends 60, 30 and 10 % of its time in three functions.
void work(void);
