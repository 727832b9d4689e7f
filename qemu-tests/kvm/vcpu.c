/* One vCPU around KVM's PMU: the host's perf events, and the way in and out of the guest. */

#include "host.h"
#include "pmu.h"

#define EXPORTED __attribute__((visibility("default")))

/* The local APIC has one register. Some versions of KVM masked it for AMD's guests too. */
#define kvm_lapic_get_reg(apic, offset) ((apic)->entry)
#define kvm_lapic_set_reg(apic, offset, value) ((apic)->entry = (value))
#define kvm_apic_hw_enabled(apic) true
#define guest_cpuid_is_intel_compatible(vcpu) ((vcpu)->arch.apic->masks)
static int __apic_accept_irq(struct kvm_lapic *apic, int mode, int vector, int level, int trigger,
                             void *unused)
{
    apic->nmis += !complain_if(mode != APIC_DM_NMI);
    return true;
}
#include "local_deliver.h"

bool enable_pmu = true;
__thread unsigned complaints;

/* As `Setup` in the tests' library.rs. */
struct setup {
    struct kvm_cpuid_entry2 pmu_leaf;
    u64 capabilities;
    bool enabled, core_counters, version_2, masks_entry;
};

struct machine {
    struct kvm vm;
    struct kvm_vcpu vcpu;
    struct kvm_lapic apic;
    /* All that the guest's counters were given to count. */
    u64 cycles, instructions;
};

void perf_get_x86_pmu_capability(struct x86_pmu_capability *host)
{
    bool intel = HOST_VENDOR == X86_VENDOR_INTEL;
    host->version = intel ? 4 : 2;
    host->num_counters_gp = intel ? 4 : 6;
    host->num_counters_fixed = intel ? 3 : 0;
    host->bit_width_gp = host->bit_width_fixed = 48;
    host->events_mask_len = 7;
}

u64 perf_get_hw_event_config(int event)
{
    static const u64 intel[] = { 0x3c, 0xc0, 0xc4, 0x300 }, amd[] = { 0x76, 0xc0, 0xc2, 0 };
    return (HOST_VENDOR == X86_VENDOR_INTEL ? intel : amd)[event];
}

struct perf_event *open_event(struct perf_event_attr *attr, on_overflow *handler, void *context)
{
    struct perf_event *event = calloc(1, sizeof *event);
    event->attr = *attr;
    event->handler = handler;
    event->overflow_handler_context = context;
    event->enabled = true;
    event->until_overflow = attr->sample_period;
    return event;
}

int perf_event_period(struct perf_event *event, u64 period)
{
    event->attr.sample_period = event->until_overflow = period;
    return 0;
}

u64 perf_event_pause(struct perf_event *event, bool reset)
{
    u64 count = event->count;
    event->enabled = false;
    event->count = reset ? 0 : count;
    return count;
}

__attribute__((constructor)) static void load_module(void)
{
    kvm_init_pmu_capability(&HOST_PMU);
    kvm_pmu_ops_update(&HOST_PMU);
}

EXPORTED struct machine *machine_new(const struct setup *setup)
{
    struct machine *machine = calloc(1, sizeof *machine);
    struct kvm_vcpu *vcpu = &machine->vcpu;
    machine->vm.arch.enable_pmu = setup->enabled;
    machine->apic = (struct kvm_lapic){ vcpu, APIC_LVT_MASKED, 0, setup->masks_entry };
    vcpu->kvm = &machine->vm;
    vcpu->arch.apic = &machine->apic;
    vcpu->arch.perf_capabilities = setup->capabilities;
    vcpu->pmu_leaf = setup->pmu_leaf;
    vcpu->features = !!setup->capabilities << X86_FEATURE_PDCM
                   | setup->core_counters << X86_FEATURE_PERFCTR_CORE
                   | setup->version_2 << X86_FEATURE_PERFMON_V2;
    complaints = 0;
    kvm_pmu_init(vcpu);
    return machine;
}

EXPORTED void machine_free(struct machine *machine)
{
    kvm_pmu_destroy(&machine->vcpu);
    free(machine);
}

static void enter_guest(struct kvm_vcpu *vcpu)
{
    if (test_bit(KVM_REQ_PMU, &vcpu->requests))
        kvm_pmu_handle_event(vcpu);
    if (test_bit(KVM_REQ_PMI, &vcpu->requests))
        kvm_pmu_deliver_pmi(vcpu);
    vcpu->requests = 0;
}

#define for_each_counter(machine, counter, index) \
    kvm_for_each_pmc(&(machine)->vcpu.arch.pmu, counter, index, \
                     (machine)->vcpu.arch.pmu.all_valid_pmc_idx)

static bool is_counting(struct perf_event *event)
{
    return event && event->enabled && !event->attr.exclude_kernel;
}

/* Runs the guest for `*cycles` or up to the first overflow, takes the cycles that it ran off, and
 * says whether an overflow made it exit. Every event happens once in a cycle. */
EXPORTED bool machine_run(struct machine *machine, u64 *cycles)
{
    struct kvm_pmc *counter;
    u64 step = *cycles;
    bool exited = false;
    int index;
    for_each_counter(machine, counter, index) {
        if (is_counting(counter->perf_event))
            step = min(step, counter->perf_event->until_overflow);
    }
    for_each_counter(machine, counter, index) {
        struct perf_event *event = counter->perf_event;
        if (!is_counting(event))
            continue;
        event->count += step;
        if (event->attr.config == perf_get_hw_event_config(PERF_COUNT_HW_CPU_CYCLES))
            machine->cycles += step;
        if (event->attr.config == perf_get_hw_event_config(PERF_COUNT_HW_INSTRUCTIONS))
            machine->instructions += step;
        event->until_overflow -= step;
        if (event->until_overflow == 0) {
            event->until_overflow = event->attr.sample_period;
            event->handler(event, NULL, NULL);
            exited = true;
        }
    }
    *cycles -= step;
    enter_guest(&machine->vcpu);
    return exited;
}

/* KVM itself counts an instruction that it has carried out for the guest. */
static bool finish_instruction(struct machine *machine, bool faulted)
{
    struct kvm_pmc *counter;
    int index;
    if (faulted)
        return false;
    for_each_counter(machine, counter, index) {
        machine->instructions -= counter->emulated_counter;
    }
    kvm_pmu_trigger_event(&machine->vcpu, kvm_pmu_eventsel.INSTRUCTIONS_RETIRED);
    for_each_counter(machine, counter, index) {
        machine->instructions += counter->emulated_counter;
    }
    enter_guest(&machine->vcpu);
    return true;
}

/* Where its PMU does not have them, KVM lets the oldest counter MSRs read 0 and ignore writes. */
static bool is_harmless(u32 msr)
{
    return msr - MSR_K7_EVNTSEL0 < 8 || msr - MSR_P6_EVNTSEL0 < 2 || msr - MSR_P6_PERFCTR0 < 2;
}

/* This and the next two return false for a general protection fault. */
EXPORTED bool machine_read_msr(struct machine *machine, u32 msr, u64 *value)
{
    struct kvm_vcpu *vcpu = &machine->vcpu;
    struct msr_data access = { .index = msr };
    bool faulted = !is_harmless(msr);
    if (kvm_pmu_is_valid_msr(vcpu, msr))
        faulted = kvm_pmu_get_msr(vcpu, &access);
    *value = access.data;
    return finish_instruction(machine, faulted);
}

EXPORTED bool machine_write_msr(struct machine *machine, u32 msr, u64 *value)
{
    struct kvm_vcpu *vcpu = &machine->vcpu;
    struct msr_data access = { .index = msr, .data = *value };
    bool faulted = !is_harmless(msr);
    if (kvm_pmu_is_valid_msr(vcpu, msr))
        faulted = kvm_pmu_set_msr(vcpu, &access);
    return finish_instruction(machine, faulted);
}

EXPORTED bool machine_read_pmc(struct machine *machine, u32 index, u64 *value)
{
    return finish_instruction(machine, kvm_pmu_rdpmc(&machine->vcpu, index, value));
}

EXPORTED void machine_write_entry(struct machine *machine, u32 entry)
{
    machine->apic.entry = entry;
    finish_instruction(machine, false);
}

/* As `Tally` in library.rs. */
struct tally {
    u64 cycles, instructions;
    u32 nmis, complaints;
};

EXPORTED struct tally machine_tally(struct machine *machine)
{
    return (struct tally){ machine->cycles, machine->instructions, machine->apic.nmis, complaints };
}
