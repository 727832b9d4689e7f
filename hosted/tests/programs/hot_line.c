// Spends nine tenths of its time on one line.

volatile unsigned long sink;

__attribute__((noinline)) void work(void) {
    for (long round = 0; round < 200; round++) {
        for (long step = 0; step < 100000; step++) sink += step;
        sink = 0;
        for (long step = 0; step < 900000; step++) sink += step; // hot
    }
}

int main(void) {
    work();
}
