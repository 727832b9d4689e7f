/* Stands in for the Linux kernel around KVM's PMU, so that it compiles as a library. Register
 * numbers and KVM's own types come from Linux's source. There is one thread and one vCPU. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32, __u32;
typedef int32_t s32;
typedef unsigned long long u64, __u64;
typedef long long s64, atomic64_t;
typedef unsigned long ulong;

/* The compiler. */
#define CONFIG_PERF_EVENTS
#define __read_mostly
#define __initdata
#define __user
#define EXPORT_SYMBOL_GPL(name)
#define fallthrough __attribute__((__fallthrough__))
#define unlikely(condition) (condition)
#define BUILD_BUG_ON(condition)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof *(array))
#define __DECLARE_FLEX_ARRAY(type, name) type name[]
#define container_of(part, type, name) ((type *)((char *)(part) - offsetof(type, name)))
#define array_index_nospec(index, limit) (index)
#define min(a, b) ((b) < (a) ? (b) : (a))
#define min_t(type, a, b) min((type)(a), (type)(b))
#define DEFINE_STATIC_CALL_NULL(name, function) static __typeof__(function) *name
#define static_call_update(name, function) (name = function)
#define kvm_pmu_call(name) (kvm_x86_pmu_##name ?: (__typeof__(kvm_x86_pmu_##name))no_call)
static inline long no_call(void) { return 0; }

/* What KVM would complain of in the host's log is counted. */
extern __thread unsigned complaints;
static inline bool complain_if(bool wrong) { complaints += wrong; return wrong; }
#define WARN_ON complain_if
#define WARN_ON_ONCE complain_if
#define KVM_BUG_ON(wrong, vm) complain_if(wrong)
#define printk_once(...) complain_if(true)
#define pr_warn_ratelimited(...) complain_if(true)
#define pr_debug_ratelimited(...) complain_if(true)

/* Bits. No bitmap has more than one word. */
#define BITS_PER_BYTE 8
#define BIT_ULL(bit) (1ull << (bit))
#define BIT BIT_ULL
#define _BITUL BIT_ULL
#define _BITULL BIT_ULL
#define GENMASK_ULL(high, low) ((2ull << (high)) - (1ull << (low)))
#define GENMASK GENMASK_ULL
#define __GENMASK_ULL GENMASK_ULL
#define DECLARE_BITMAP(name, bits) ulong name[1]
#define test_bit(bit, word) (*(word) >> (bit) & 1)
#define set_bit(bit, word) (*(word) |= BIT(bit))
#define clear_bit(bit, word) (*(word) &= ~BIT(bit))
#define __set_bit set_bit
#define __clear_bit clear_bit
#define test_and_set_bit(bit, word) (test_bit(bit, word) || !set_bit(bit, word))
#define __test_and_set_bit test_and_set_bit
#define bitmap_zero(word, bits) (*(word) = 0)
#define bitmap_copy(to, from, bits) (*(to) = *(from))
#define bitmap_and(to, a, b, bits) (*(to) = *(a) & *(b))
#define bitmap_andnot(to, a, b, bits) (*(to) = *(a) & ~*(b))
#define bitmap_set(word, first, count) (*(word) |= (BIT(count) - 1) << (first))
#define atomic64_andnot(mask, word) (*(word) &= ~(mask))
#define atomic64_set(word, value) (*(word) = (value))
#define for_each_set_bit(bit, word, bits) \
    for (ulong rest = *(word); rest && (bit = __builtin_ctzl(rest), true); rest &= rest - 1)

struct perf_event;
struct pt_regs {};
#include <asm/apicdef.h>
#include <asm/msr-index.h>
#include <asm/perf_event.h>

/* The host's CPU has no TSX, PEBS or processor trace, and one kind of core. */
enum { X86_VENDOR_INTEL, X86_VENDOR_AMD };
enum {
    X86_FEATURE_HLE, X86_FEATURE_RTM, X86_FEATURE_HYBRID_CPU, X86_FEATURE_DS,
    X86_FEATURE_PDCM, X86_FEATURE_PERFCTR_CORE, X86_FEATURE_PERFMON_V2,
};
static const struct { int x86_vendor; } boot_cpu_data = { HOST_VENDOR };
struct x86_cpu_id { int unused; };
#define X86_MATCH_VFM(...) {}
#define x86_match_cpu(table) ((void)(table), false)
#define boot_cpu_has(feature) false
#define cpu_feature_enabled(feature) false
#define vmx_pt_mode_is_host_guest() false

/* The host's perf. */
enum perf_hw_id {
    PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
    PERF_COUNT_HW_REF_CPU_CYCLES,
};
enum {
    PERF_TYPE_RAW, PERF_EVENT_STATE_ACTIVE, PERF_SAMPLE_BRANCH_STACK,
    PERF_SAMPLE_BRANCH_CALL_STACK, PERF_SAMPLE_BRANCH_USER,
};
struct perf_event_attr {
    u64 type, size, config, sample_period, sample_type, branch_sample_type, precise_ip;
    bool pinned, exclude_idle, exclude_host, exclude_user, exclude_kernel;
};
struct perf_sample_data;
typedef void on_overflow(struct perf_event *, struct perf_sample_data *, struct pt_regs *);
struct perf_event {
    struct perf_event_attr attr;
    struct { int idx; } hw;
    int state;
    void *overflow_handler_context;
    on_overflow *handler;
    bool enabled;
    u64 count, until_overflow;
};
struct perf_event *open_event(struct perf_event_attr *, on_overflow *, void *context);
int perf_event_period(struct perf_event *, u64 period);
u64 perf_event_pause(struct perf_event *, bool reset);
#define perf_event_create_kernel_counter(attr, cpu, task, handler, context) \
    open_event(attr, handler, context)
#define perf_event_release_kernel free
#define perf_event_enable(event) ((event)->enabled = true)
#define perf_event_read_value(event, a, b) ((void)(a), (void)(b), (event)->count)
#define is_sampling_event(event) ((event)->attr.sample_period != 0)
#define IS_ERR(pointer) (!(pointer))
#define PTR_ERR(pointer) (-ENOMEM)

/* The rest of KVM. The guest stays in ring 0. */
#include "pmu_types.h"
enum { KVM_REQ_PMU, KVM_REQ_PMI };
struct msr_data { u32 index; u64 data; bool host_initiated; };
struct kvm_cpuid_entry2 { u32 eax, ebx, ecx, edx; };
struct kvm_lapic { struct kvm_vcpu *vcpu; u32 entry, nmis; bool masks; };
struct lbr_desc { struct x86_pmu_lbr records; struct perf_event *event; bool msr_passthrough; };
struct kvm {
    struct { bool enable_pmu; struct kvm_x86_pmu_event_filter *pmu_event_filter; } arch;
};
struct kvm_vcpu {
    struct kvm *kvm;
    struct { struct kvm_pmu pmu; struct kvm_lapic *apic; u64 perf_capabilities; } arch;
    struct lbr_desc branches;
    struct kvm_cpuid_entry2 pmu_leaf;
    ulong features, requests;
};
extern bool enable_pmu;
int kvm_apic_local_deliver(struct kvm_lapic *, int);
#define kvm_make_request(request, vcpu) set_bit(request, &(vcpu)->requests)
#define kvm_vcpu_has_run(vcpu) false
#define guest_cpuid_has(vcpu, feature) test_bit(feature, &(vcpu)->features)
#define kvm_find_cpuid_entry(vcpu, leaf) (&(vcpu)->pmu_leaf)
#define kvm_find_cpuid_entry_index(vcpu, leaf, subleaf) ((leaf) == 7 ? NULL : &(vcpu)->pmu_leaf)
#define lapic_in_kernel(vcpu) true
#define kvm_x86_call(name) guest_##name
#define guest_get_cpl(vcpu) 0
#define kvm_is_cr0_bit_set(vcpu, bit) true
#define kvm_is_cr4_bit_set(vcpu, bit) false
#define is_noncanonical_msr_address(address, vcpu) false
#define srcu_dereference(pointer, lock) (pointer)

/* The guest is given no last-branch records. */
static const struct x86_pmu_lbr vmx_lbr_caps;
#define vcpu_to_lbr_desc(vcpu) (&(vcpu)->branches)
#define vcpu_to_lbr_records(vcpu) (&(vcpu)->branches.records)
#define intel_pmu_lbr_is_enabled(vcpu) false
#define cpuid_model_is_consistent(vcpu) false
#define vmx_guest_debugctl_read() 0

/* Only what the tests never do leads here: branch records, VMware's counters and event filters. */
#define not_reached(...) (abort(), 0)
#define never(...) abort()
#define vmx_guest_debugctl_write never
#define vmx_set_intercept_for_msr never
#define local_irq_disable never
#define local_irq_enable never
#define rdmsrl never
#define wrmsrl never
#define rdtsc not_reached
#define ktime_get_boottime_ns not_reached
#define kvmclock_offset enable_pmu
#define copy_from_user(to, from, size) (memcpy(to, from, size), not_reached())
#define struct_size not_reached
#define kzalloc(size, flags) malloc(size)
#define kfree free
#define sort(items, count, size, compare, swap) qsort(items, count, size, compare)
#define mutex_lock never
#define mutex_unlock never
#define rcu_replace_pointer(...) (abort(), NULL)
#define synchronize_srcu_expedited never
#define kvm_make_all_cpus_request never
#define kvm_for_each_vcpu(index, vcpu, vm) for (index = 0, vcpu = NULL; index;)
