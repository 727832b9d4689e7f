/* Single-steps itself on x86-64. For each instruction it prints what a sample would record and,
   from the calls and returns that it saw, the true stack:

       outermost;...;innermost pc top0 top1 top2 top3 frame... */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#define SEPARATE __attribute__((noinline))
typedef unsigned long word;

volatile int sink;
void bare(void), pushing(void), framed(void), root(void (*)(void));

/* Assembly with no CFI. `root` calls its argument with the trap flag set and no frame pointer. */
#define FUNCTION(name, body) \
    __asm__(".text; .globl " name "; .type " name ",@function; " name ": " body \
            "; .size " name ", . - " name)
FUNCTION("bare", "nop; ret");
FUNCTION("pushing", "push %rbx; sub $8, %rsp; nop; add $8, %rsp; pop %rbx; ret");
FUNCTION("framed", "push %rbp; mov %rsp, %rbp; sub $64, %rsp; call bare; leave; ret");
FUNCTION("root", "xor %ebp, %ebp; and $-16, %rsp; pushf; orl $0x100, (%rsp); popf; call *%rdi; ud2");

SEPARATE void leaf(void) { sink++; }
void (*volatile pointer)(void) = leaf;
SEPARATE void tail(void) { sink++; leaf(); }

SEPARATE void shrink_wrapped(int calls) {
    if (!calls) return;
    leaf();
    sink++;
}

SEPARATE void recursive(int depth) {
    if (depth) recursive(depth - 1);
    sink++;
}

SEPARATE void work(void) {
    bare(), pushing(), framed(), pointer(), tail(), recursive(3);
    shrink_wrapped(0), shrink_wrapped(1);
    sink++;
}

static void print_name(word address) {
    Dl_info info;
    dladdr((void *)address, &info);
    fputs(info.dli_sname, stdout);
}

static void on_step(int signal, siginfo_t *info, void *context) {
    static word *slots[32], last_pc, *last_sp;
    static int depth;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    word pc = registers[REG_RIP], *sp = (word *)registers[REG_RSP];
    if (!last_pc || (sp == last_sp - 1 && *sp - last_pc < 8 && *sp != pc)) slots[depth++] = sp;
    if (sp > slots[depth - 1]) depth--;
    if (!depth) fflush(stdout), _Exit(0);
    last_pc = pc, last_sp = sp;

    for (int call = 0; call < depth; call++) print_name(*slots[call] - 1), putchar(';');
    print_name(pc);
    printf(" %lu %lu %lu %lu %lu", pc, sp[0], sp[1], sp[2], sp[3]);
    for (word *frame = (word *)registers[REG_RBP]; frame; frame = (word *)frame[0])
        printf(" %lu", frame[1]);
    putchar('\n');
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, 0);
    root(work);
}
