ENTRY(_start)
SECTIONS {
    . = BASE;
    .text : { *(.text.start) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata*) }
    .data : { *(.data .data.* .sdata*) }
    .bss : { *(.sbss* .bss .bss.*) . = ALIGN(16) + 8192; stack_top = .; }
}
