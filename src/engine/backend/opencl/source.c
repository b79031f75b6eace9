/* Embeds the text of program.cl, with everything that it includes. */
__asm__(".section .rodata\n"
        ".global recurd_opencl_source\n"
        ".hidden recurd_opencl_source\n"
        "recurd_opencl_source:\n"
        ".incbin \"" RECURD_OPENCL_SOURCE "\"\n"
        ".byte 0\n"
        ".previous\n");
