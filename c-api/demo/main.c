// A small kernel that profiles itself. With its board's file, this is all that perfmon asks.

#include "board.h"

static char memory[1 << 20];

static void print(const char *text, size_t len) {
    while (len--) board_put(*text++);
}

static void send(void *unused, const char *line, size_t len) {
    (void)unused;
    print(line, len);
}

static int profile(void) {
    static struct perfmon_setup setup = {
        .size = sizeof setup, .memory = memory, .memory_bytes = sizeof memory, .cpus = 1, .log = print,
    };
    board_describe(&setup);
    int error = perfmon_init(&setup);
    if (!error) error = board_route_interrupt();
    if (!error) error = perfmon_self_test(0, 0);
    bool has_pmu = perfmon_has_pmu(0);
    if (!error) error = perfmon_add_event(has_pmu ? "cycles" : "timer", has_pmu ? 100003 : 1, PERFMON_STACK);
    if (!error) error = perfmon_create();
    if (!error) error = perfmon_start(0);
    if (error) return error;
    work();
    perfmon_stop(0);
    return perfmon_write_trace(PERFMON_TEXT, send, 0);
}

void kernel_main(void) {
    int error = profile();
    for (const char *text = "verdict: "; *text; text++) board_put(*text);
    for (const char *text = error ? perfmon_strerror(error) : "pass"; *text; text++) board_put(*text);
    board_put('\n');
    board_exit();
}
