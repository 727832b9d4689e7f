// Gives a function in assembly its symbol and size.
.macro function name
    .globl \name
    .type \name, %function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm
