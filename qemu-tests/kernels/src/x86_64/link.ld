ENTRY(_start)

SECTIONS {
    . = 0x100000;
    __image_start = .;
    .text : { KEEP(*(.text.boot)) *(.text .text.*) }
    .note.gnu.build-id : { __build_id_note = .; KEEP(*(.note.gnu.build-id)) }
    .note.Xen : { KEEP(*(.note.Xen)) }
    .rodata : { *(.rodata .rodata.*) }
    .data : ALIGN(4096) { *(.data .data.*) *(.got .got.*) }
    .bss : { *(.bss .bss.*) }
    __image_end = .;
}
