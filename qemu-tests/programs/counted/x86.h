// QEMU's `q35`, with 32 or 64 bits.
#define IS_64 (__SIZEOF_LONG__ == 8)
#define DEVICES 0xfec00000ul
#define DEVICE_BYTES (4 * MIB)
#define APIC(offset) (*(volatile unsigned *)(0xfee00000ul + (offset)))
#define HARMLESS_REGISTER 0xfee000d0ul

enum { KERNEL_CODE = 0x10, KERNEL_DATA = 0x18, USER_DATA = 0x23, USER_TEXT = 0x2b, FIRST_TSS = 0x30 };
enum { FRAME_RESULT, FRAME_ARGUMENT = IS_64 ? 5 : 0, FRAME_VECTOR = IS_64 ? 15 : 7 };
enum { FRAME_PC = FRAME_VECTOR + 2, FRAME_CS, FRAME_FLAGS, FRAME_SP, FRAME_SS };
enum { FRAME_WORDS = FRAME_SS + 1, LOAD_BYTES = 2, SYSTEM_CALL_BYTES = 0 };
enum { TABLE_LEVELS = IS_64 ? 3 : 1 };

extern const word page_fault_gate, tick_gate, call_gate, fast_call_gate;
extern unsigned segments[], task_states[2][32], gates[256][sizeof(word) / 2];
void load_tables(word task_selector);

INLINE word table_entry(word table) { return table | 7; }
INLINE word table_of(word entry) { return entry & ~0xffful; }
INLINE word page_entry(word page, enum page kind) {
    return page | 0x83 | (kind == USER_PAGE ? 4 : 0);
}

INLINE void out(unsigned short port, char value) {
    __asm__ volatile("outb %0, %1" ::"a"(value), "d"(port));
}
INLINE void write_msr(unsigned number, unsigned high, unsigned low) {
    __asm__ volatile("wrmsr" ::"c"(number), "d"(high), "a"(low));
}

INLINE void mask(void) { __asm__ volatile("cli" ::: "memory"); }
INLINE void unmask(void) { __asm__ volatile("sti" ::: "memory"); }
INLINE void relax(void) { __asm__ volatile("pause"); }
INLINE int this_cpu(void) { return APIC(0x20) >> 24; }
INLINE void put(char letter) { out(0x3f8, letter); }

INLINE void set_timer(unsigned nanoseconds) { APIC(0x380) = nanoseconds; }
INLINE void stop_timer(void) { set_timer(0); }
INLINE void next_tick(unsigned nanoseconds) { set_timer(nanoseconds), APIC(0xb0) = 0; }

INLINE void start_second_cpu(void) { APIC(0x300) = 0xc4500, APIC(0x300) = 0xc4608; }
INLINE void power_off(void) {
    if (RESET) out(0xcf9, 6);
    else __asm__ volatile("outw %0, %1" ::"a"((short)0x2000), "d"((short)0x604));
}

INLINE void enter_thread(int cpu, word space, word stack) {
    task_states[cpu][1] = stack;
    __asm__ volatile("mov %0, %%cr3" ::"r"(space) : "memory");
}

INLINE void set_gate(int vector, word entry) {
    gates[vector][0] = KERNEL_CODE << 16 | (entry & 0xffff);
    gates[vector][1] = (entry & 0xffff0000) | 0xee00;
}

INLINE void set_up_cpu(int cpu, word space) {
    word task = (word)task_states[cpu];
    segments[FIRST_TSS / 4 + 4 * cpu] = task << 16 | 103;
    segments[FIRST_TSS / 4 + 4 * cpu + 1] = 0x8900 | task >> 16;
    set_gate(14, page_fault_gate), set_gate(32, tick_gate), set_gate(128, call_gate);
    load_tables(FIRST_TSS + 16 * cpu);
    if (IS_64) {
        write_msr(0xc0000081, (USER_DATA - 8) << 16 | KERNEL_CODE, 0);
        write_msr(0xc0000082, 0, fast_call_gate);
        write_msr(0xc0000084, 0, 0x200);
        write_msr(0xc0000102, 0, task);
    } else {
        task_states[cpu][2] = KERNEL_DATA;
    }
    enter_thread(cpu, space, 0);
    __asm__ volatile("mov %0, %%cr0" ::"r"(0x80000011ul) : "memory");
    out(0x21, -1), out(0xa1, -1);
    APIC(0xf0) = 0x1ff, APIC(0x3e0) = 0xb, APIC(0x320) = 32;
}

INLINE void new_frame(word *frame, word stack, int is_user) {
    frame[FRAME_CS] = is_user ? USER_TEXT : KERNEL_CODE;
    frame[FRAME_SS] = is_user ? USER_DATA : KERNEL_DATA;
    frame[FRAME_SP] = stack - sizeof(word), frame[FRAME_FLAGS] = 0x202;
}
INLINE void new_context(context new, word *frame) {
    frame[-1] = (word)first_return, new[0] = (word)(frame - 1);
}
INLINE enum cause cause_of(word *frame) {
    return frame[FRAME_VECTOR] == 32 ? TICK : frame[FRAME_VECTOR] == 14 ? FAULT : SYSTEM_CALL;
}
