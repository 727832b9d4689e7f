ENTRY(_start)

SECTIONS {
    . = BASE;
    .text : { *(.text.start) *(.text .text.*) }
    .note.start : { *(.note.start) }
    .note.gnu.build-id : { *(.note.gnu.build-id) }
    .eh_frame : { *(.eh_frame) }
    .data : ALIGN(4096) { *(.data .data.* .sdata) }
    .bss : { *(.bss .sbss) }
}
