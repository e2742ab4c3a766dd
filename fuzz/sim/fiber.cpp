#include "fuzz/sim/fiber.h"

#ifdef __x86_64__
/* The next lane stopped one instruction earlier than this one, so `ret` would always be predicted
 * wrongly. A jump goes where it went for the lane before. */
asm(R"(
  .pushsection .text
  .globl ig_sim_switch
  .hidden ig_sim_switch
  .type ig_sim_switch, @function
  .p2align 6
ig_sim_switch:
  push %rbp
  push %rbx
  push %r12
  push %r13
  push %r14
  push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15
  pop %r14
  pop %r13
  pop %r12
  pop %rbx
  pop %rbp
  pop %rcx
  jmp *%rcx
  .size ig_sim_switch, . - ig_sim_switch
  .popsection
)");
#endif
