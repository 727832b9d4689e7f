// Functions whose instructions can be counted by eye. Each architecture's file includes this one,
// and gives it macros of one instruction each, but for `again`, which has two.

.macro steps count
    .rept \count
    step
    .endr
.endm

#ifndef SPINS
#define SPINS 100
#endif

.macro spinning name
function \name
    set_count SPINS
1:  step
    again 1b
    ret
end \name
.endm

// The access is in the middle of a block.
.macro accessing name, access
function \name
    steps 3
    \access
    steps 3
    ret
end \name
.endm

.macro walking name, stride
function \name
    set_count 32768
1:  load_from_argument
    advance_argument \stride
    again 1b
    ret
end \name
.endm

.text
spinning spin
accessing load_retried, load_from_argument
accessing load_skipped, load_from_argument
accessing store_to_device, store_to_argument
accessing system_call, call_kernel
accessing halt, wait_for_interrupt
walking walk_wide, 1984
walking walk_narrow, 0

.irp name, in_tick, after_tick, in_call, after_call, in_fault, after_jump, from_here, until_here
function \name
    steps 9
    ret
end \name
.endr

// It is longer than one of QEMU's blocks can be, and crosses a page's end.
.balign 4096
.skip 4000
function straight
    steps 700
    ret
end straight

function tail_direct
    steps 4
    jump_to spin
end tail_direct

function tail_indirect
    steps 4
    jump_to_argument
end tail_indirect

// As through the table of a `switch`, which is no tail call.
function jump_within
    steps 2
    jump_to_argument
    steps 5
.Lwithin:
    steps 2
    ret
end jump_within

function masked_stretch
    mask
    set_count 2000
1:  steps 23
    again 1b
    unmask
    ret
end masked_stretch

function park
1:  jump_to 1b
end park

.section .user, "ax"
spinning user_spin
accessing user_load, load_from_argument
accessing user_call, call_from_user

.data
.balign 8
.globl label_within
label_within: .dc.a .Lwithin

.section .note.GNU-stack, "", %progbits
