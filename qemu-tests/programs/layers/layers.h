// A RISC-V machine with every layer of a real one: firmware, a kernel that is moved and patches
// itself, a module, and two programs at one address. Each `WORK` takes equally long.
#define APART __attribute__((noipa))
#define ENTRY __attribute__((section(".text.start")))
#define WORK(times) \
    for (long left = 50000 * (times); left--;) __asm__ volatile("")
#define WRITE(name, value) __asm__ volatile("csrw " #name ", %0" ::"r"((word)(value)) : "memory")

typedef unsigned long word;
