ENTRY(_start)

SECTIONS {
    . = BASE;
    .text : { *(.text.start) *(.text .text.*) }
    .note.start : { *(.note.start) }
    .note.gnu.build-id : { *(.note.gnu.build-id) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : ALIGN(4096) { *(.data .data.* .sdata) }
    .bss : { *(.bss .sbss) }
    . = BASE + 0x400000;
    .user : { *(.user) }
}
