// Workloads whose profile is known.
//
//   split             70 % in `in_program` (two threads and a forked child) and 30 % in `in_library`
//                     (a thread and a child that runs this program again)
//   split threads N M N threads, each M ms in `in_program`; it says "ready" and waits for input first
//   split faults N    touches N pages
//   split name TEXT   runs under the thread name TEXT

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

void in_library(long milliseconds);

__attribute__((noinline)) void in_program(long milliseconds) { burn(milliseconds); }

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void *program_thread(void *milliseconds) {
    pthread_rwlock_rdlock(&gate);
    in_program((long)milliseconds);
    return NULL;
}

static void *library_thread(void *milliseconds) {
    in_library((long)milliseconds);
    return NULL;
}

static void split(char *self) {
    if (fork() == 0) {
        in_program(400);
        _exit(0);
    }
    if (fork() == 0)
        execl(self, self, "library", (char *)NULL);
    pthread_t first, second;
    pthread_create(&first, NULL, program_thread, (void *)500);
    pthread_create(&second, NULL, library_thread, (void *)200);
    in_program(500);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    while (wait(NULL) > 0) {}
}

static void threads(long count, long milliseconds) {
    pthread_t all[count];
    pthread_rwlock_wrlock(&gate);
    for (long index = 0; index < count; index++)
        pthread_create(&all[index], NULL, program_thread, (void *)milliseconds);
    fputs("ready\n", stderr);
    getchar();
    pthread_rwlock_unlock(&gate);
    for (long index = 0; index < count; index++)
        pthread_join(all[index], NULL);
}

static void faults(long count) {
    long page = sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, count * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, count * page, MADV_NOHUGEPAGE);
    for (long index = 0; index < count; index++)
        memory[index * page] = 1;
}

int main(int count, char **words) {
    if (count == 1) {
        split(words[0]);
    } else if (strcmp(words[1], "threads") == 0) {
        threads(atol(words[2]), atol(words[3]));
    } else if (strcmp(words[1], "faults") == 0) {
        faults(atol(words[2]));
    } else if (strcmp(words[1], "name") == 0) {
        prctl(PR_SET_NAME, words[2]);
        in_program(50);
    } else {
        in_library(400);
    }
    return 0;
}
