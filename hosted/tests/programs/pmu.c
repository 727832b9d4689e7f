// Preloaded, it stands in for the driver of a PMU that this machine does not have. A hardware event
// that it accepts counts page faults, and its precision is printed.
//
// With APPLE set, it refuses an event that does not exclude guests, as Apple's driver does.
// With PRECISION set, it refuses a higher one, or any for a count, as x86's does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

static int refusal(const struct perf_event_attr *attr) {
    const char *precision = getenv("PRECISION");
    if (getenv("APPLE") && !attr->exclude_guest) return EOPNOTSUPP;
    if (precision && attr->precise_ip > atoi(precision)) return EOPNOTSUPP;
    if (precision && attr->precise_ip && !attr->sample_period) return EINVAL;
    return 0;
}

long syscall(long number, ...) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    long word[6];
    va_list words;
    va_start(words, number);
    for (int index = 0; index < 6; index++) word[index] = va_arg(words, long);
    va_end(words);

    struct perf_event_attr attr = {0}, *given = (void *)word[0];
    if (number == SYS_perf_event_open && given->type == PERF_TYPE_HARDWARE) {
        memcpy(&attr, given, given->size);
        if ((errno = refusal(&attr))) return -1;
        fprintf(stderr, "precision %d, exclude_guest %d\n", attr.precise_ip, attr.exclude_guest);
        attr.type = PERF_TYPE_SOFTWARE;
        attr.config = PERF_COUNT_SW_PAGE_FAULTS;
        word[0] = (long)&attr;
    }
    return real(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}
