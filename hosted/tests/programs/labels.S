// Functions with no sizes, and with local labels as NASM and as people write them.
.text
.globl with_dotted_labels, with_plain_labels, calls_a_label
with_dotted_labels:
    jmp with_dotted_labels.again
with_dotted_labels.again:
    dec %rdi
    jnz with_dotted_labels.again
    ret

with_plain_labels:
    jmp test
body:
    dec %rdi
test:
    test %rdi, %rdi
    jnz body
    ret

calls_a_label:
    call helper
    ret
helper:
    dec %rdi
    jnz helper
    ret

.section .note.GNU-stack, "", @progbits
