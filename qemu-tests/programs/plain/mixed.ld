/* The unwind tables lie among other data, and nothing marks them. */
ENTRY(_start)

SECTIONS {
    . = BASE;
    .text : { *(.text.start) *(.text .text.*) }
    .note.gnu.build-id : { *(.note.gnu.build-id) }
    .rodata : { *(.rodata .rodata.*) . = ALIGN(8); *(.eh_frame) LONG(0x12345678) }
    .data : ALIGN(4096) { *(.data .data.* .sdata) }
    .bss : { *(.bss .sbss) }
}
