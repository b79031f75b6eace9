/* Embeds the compiled kernels, so that nothing is compiled or looked up at run time. */
__asm__(".section .rodata\n"
        ".balign 16\n"
        ".global recurd_fatbin\n"
        ".hidden recurd_fatbin\n"
        "recurd_fatbin:\n"
        ".incbin \"" RECURD_FATBIN "\"\n"
        ".previous\n");
