// A process for gdbserver. Three quarters of its time go to `heavy`. It ends when its input does.
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

#define APART __attribute__((noipa))

static volatile int sink;

APART void leaf(long rounds) {
    while (rounds--) __asm__ volatile("");
}

APART void heavy(void) { leaf(300000), sink++; }
APART void light(void) { leaf(100000), sink++; }
static void on_alarm(int signal) { sink += signal; }

int main(void) {
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100000}, {0, 100000}}, 0);
    while (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) != 1) heavy(), light();
    puts("ran on");
}
