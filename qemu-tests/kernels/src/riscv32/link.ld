ENTRY(_start)

SECTIONS {
    . = 0x80000000;
    .text : { KEEP(*(.text.boot)) *(.text .text.*) }
    .note.gnu.build-id : { KEEP(*(.note.gnu.build-id)) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.sbss .sbss.* .bss .bss.*) }
    .stack (NOLOAD) : ALIGN(16) { stack_bottom = .; . += 0x10000; stack_top = .; }
}
