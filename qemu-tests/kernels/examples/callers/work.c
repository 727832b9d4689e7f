/* The C half of the call graph. `work.rs` is the other, and has the same shape. */

typedef unsigned long u64;

void *memcpy(void *to, const void *from, u64 bytes);
u64 asm_leaf(u64 value);
u64 asm_saves(u64 value);

/* Keeps a function whole and under its own name. */
#define APART __attribute__((noipa))
/* Makes the compiler use `value`, so that the call which gave it does not become a jump. */
#define USE(value) __asm__ volatile("" : "+r"(value) : : "memory")

APART static u64 c_leaf(u64 value) {
    return value * value >> 3;
}

APART static u64 c_locals(u64 value) {
    volatile u64 locals[4];
    locals[value % 4] = value >> 1;
    return locals[value % 4];
}

APART static u64 c_branch(u64 value) {
    return c_leaf(value) ^ c_locals(value) ^ asm_leaf(value) ^ asm_saves(value);
}

/* Half of its calls return before it needs a frame. */
APART static u64 c_early(u64 value) {
    return value % 2 == 0 ? value >> 1 : c_leaf(value) + 1;
}

APART static u64 c_copy(u64 value) {
    char bytes[128];
    char *from = bytes;
    USE(from);
    memcpy(from + 64, from, value % 64);
    USE(from);
    return value;
}

APART static u64 c_bottom(u64 value) {
    return value << 7 ^ 0x55;
}

/* Calls `c_bottom` from exactly `depth + 1` frames of its own. */
APART static u64 c_recurse(u64 value, u64 depth) {
    u64 result = depth == 0 ? c_bottom(value) : c_recurse(value, depth - 1);
    USE(result);
    return result;
}

u64 c_work(u64 rounds) {
    u64 sum = 0;
    for (u64 round = 0; round < rounds; round++) {
        sum ^= c_branch(round) ^ c_early(round) ^ c_copy(round) ^ c_recurse(round, 2);
    }
    return sum;
}

/* A leaf, as a C library's stubs are. */
APART static u64 c_system_call(u64 service) {
#if defined(__aarch64__)
    register u64 number __asm__("x0") = service;
    __asm__ volatile("svc #0" : "+r"(number) : : "memory", "cc", "x1", "x2", "x3", "x4", "x5", "x6",
                     "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18");
#elif defined(__riscv)
    register u64 number __asm__("a0") = service;
    __asm__ volatile("ecall" : "+r"(number) : : "memory");
#else
    u64 number = service;
    __asm__ volatile("int $0x80" : "+a"(number) : : "memory", "cc");
#endif
    return number;
}

u64 c_request(u64 service) {
    return c_system_call(service) + 1;
}
