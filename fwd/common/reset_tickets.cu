/* Zeroes the forward's ticket counter, which the forward does not need until its second item. */
#include "core/device/warp.cuh"
#include "fwd/common/tickets.h"

namespace ig {

static IG_DEVICE void reset_tickets(const ig_forward_reset_params &params) {
  follow_previous_kernel();
  if (ptx::thread_index() == 0) *params.tickets = 0;
}

}  // namespace ig

IG_KERNEL(ig_forward_reset, ig_forward_reset_params, ig::kWarpSize, 1, 0, ig::reset_tickets);
