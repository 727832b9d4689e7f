// names WHAT: spends its time in code whose name is kept in an unusual place.
// With PART defined, this is another source file of the same program.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define SPIN(rounds) for (volatile long round = 0; round < (rounds); round++)

#ifdef PART
APART static void step(void) { SPIN(40000001); }
void other_step(void) { step(); }
#else
void other_step(void), with_dotted_labels(long), with_plain_labels(long), calls_a_label(long);
APART static void step(void) { SPIN(40000000); }
APART static void hottest(void) { SPIN(60000000); }

static inline __attribute__((always_inline)) void inner(void) { SPIN(60000000); }
APART void outer(void) { inner(); }

// The linker may fold these into one.
APART void lock_files(long rounds) { SPIN(rounds); }
APART void lock_pages(long rounds) { SPIN(rounds); }
APART void page_fault(void) {
    lock_pages(60000000);
    __asm__ volatile("");
}

static void jit(void) {
    static const unsigned char countdown[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char name[64];
    memcpy(code, countdown, sizeof countdown);
    sprintf(name, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(name, "w");
    fprintf(map, "%lx 6 compiled countdown\r\n", (long)code);
    fclose(map);
    puts(name);
    ((void (*)(long))code)(300000000);
}

#ifndef FOREVER
#define FOREVER forever
#endif
APART static void *FOREVER(void *ready) {
    fclose(fopen(ready, "w"));
    alarm(60);
    SPIN(1L << 60);
    return 0;
}

int main(int count, char **words) {
    pthread_t thread;
#define IS(what) (count > 1 && !strcmp(words[1], what))
    if (IS("statics")) step(), other_step(), hottest();
    if (IS("inlined")) outer();
    if (IS("folded")) lock_files(1), page_fault();
    if (IS("labels")) with_dotted_labels(1e8), with_plain_labels(1e8), calls_a_label(1e8);
    if (IS("stubs")) SPIN(40000000) time(0);
    if (IS("jit")) jit();
    if (IS("forever")) FOREVER("ready");
    if (IS("without-leader")) pthread_create(&thread, 0, FOREVER, "ready"), pthread_exit(0);
}
#endif
