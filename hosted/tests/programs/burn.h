#include <time.h>

static inline long thread_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Spends this much CPU time in the calling function, however fast or busy the machine is.
static inline __attribute__((always_inline)) void burn(long milliseconds) {
    long end = thread_microseconds() + milliseconds * 1000;
    while (thread_microseconds() < end)
        for (long round = 0; round < 2000000; round++)
            __asm__ volatile("");
}
