/* Fibers. A context is where one has stopped, and can be resumed once. */
#ifndef IG_FUZZ_SIM_FIBER_H
#define IG_FUZZ_SIM_FIBER_H

#include <cstddef>
#include <cstdint>

#ifndef __x86_64__
#include <boost/context/detail/fcontext.hpp>
#endif

namespace ig::sim {

#ifdef __x86_64__

/* Saves the running context and resumes another. Boost's switch also swaps the floating-point
 * modes, which no kernel changes, and needs a call round it, whose return is mispredicted. */
[[gnu::visibility("hidden")]] void switch_fiber(void **saved, void *target) asm("ig_sim_switch");

/* kEntry must end by switching away. `top` is a multiple of 16. */
template <void (*kEntry)()>
void *make_fiber(void *top, size_t /*bytes*/) {
  constexpr int kSavedRegisters = 6;
  auto *words = static_cast<uintptr_t *>(top);
  *--words = 0; /* the entry's return address, where a backtrace ends */
  *--words = reinterpret_cast<uintptr_t>(kEntry);
  for (int i = 0; i < kSavedRegisters; i++) *--words = 0;
  return words;
}

#else

inline void save_former(boost::context::detail::transfer_t from) {
  *static_cast<void **>(from.data) = from.fctx;
}

inline void switch_fiber(void **saved, void *target) {
  save_former(boost::context::detail::jump_fcontext(target, saved));
}

template <void (*kEntry)()>
void *make_fiber(void *top, size_t bytes) {
  return boost::context::detail::make_fcontext(top, bytes, [](auto from) {
    save_former(from);
    kEntry();
  });
}

#endif

}  // namespace ig::sim
#endif
