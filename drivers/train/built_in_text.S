/* Puts the default text in the program, so that it runs from any folder. */
    .section .rodata
    .global train_built_in_text, train_built_in_length
train_built_in_text:
    .incbin "opticks.txt"
.Lend:
    .balign 8
train_built_in_length:
    .quad .Lend - train_built_in_text

    .section .note.GNU-stack, "", %progbits
