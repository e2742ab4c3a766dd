/* What the kernels of gather and scatter-add share: ids, weights and pieces of rows. */
#ifndef IG_CORE_ROWS_ACCESS_CUH
#define IG_CORE_ROWS_ACCESS_CUH

#include "core/device/integers.cuh"
#include "core/device/warp.cuh"
#include "core/rows/access.h"

namespace ig::rows {

using F32 = float;

/* Elements in a packet of a vector kernel. */
template <typename Table, typename Value>
constexpr int kVectorElements = IG_VECTOR_BYTES /
                                (sizeof(Table) > sizeof(Value) ? sizeof(Table) : sizeof(Value));

/* N neighbours in a row. 16-bit elements stay two to a register while a load is in flight. */
template <typename Element, int N>
struct Packet {
  static constexpr bool kPaired = sizeof(Element) == 2 && N > 1;
  std::conditional_t<kPaired, Vector<uint32_t, (N + 1) / 2>, Vector<Element, N>> words;

  IG_DEVICE float get(int index) const {
    if constexpr (kPaired) {
      return ptx::to_float(Element{static_cast<uint16_t>(words.at[index / 2] >> (index % 2 * 16))});
    } else {
      return ptx::to_float(words.at[index]);
    }
  }

  static IG_DEVICE Packet rounded(const float (&wide)[N]) {
    Packet packet;
    IG_UNROLL
    for (int index = 0; index < N; index += kPaired ? 2 : 1) {
      if constexpr (kPaired) {
        packet.words.at[index / 2] = ptx::pack<Element>(wide[index], wide[index + 1]);
      } else {
        packet.words.at[index] = ptx::from_float<Element>(wide[index]);
      }
    }
    return packet;
  }
};

template <typename Element, int N>
IG_DEVICE Packet<Element, N> &packet_at(const ig_tensor &matrix, int64_t row, int64_t column) {
  const int64_t offset = row * matrix.strides[0] + (N > 1 ? column : column * matrix.strides[1]);
  return *reinterpret_cast<Packet<Element, N> *>(static_cast<Element *>(matrix.data) + offset);
}

/* Loads the ids at N offsets. The type is tested once, so that all N loads are in flight. */
template <int N>
IG_DEVICE void load_ids(const ig_tensor &ids, const int64_t (&offsets)[N], int64_t (&loaded)[N]) {
  if (ids.dtype == IG_I64) {
    IG_UNROLL
    for (int k = 0; k < N; k++) loaded[k] = static_cast<const int64_t *>(ids.data)[offsets[k]];
  } else {
    IG_UNROLL
    for (int k = 0; k < N; k++) loaded[k] = static_cast<const int32_t *>(ids.data)[offsets[k]];
  }
}

IG_DEVICE int64_t load_integer(const ig_tensor &list, int64_t index) {
  int64_t loaded[1];
  load_ids(list, {index * list.strides[0]}, loaded);
  return loaded[0];
}

/* Into a list without gaps. */
IG_DEVICE void store_id(const ig_tensor &ids, uint32_t index, int64_t id) {
  if (ids.dtype == IG_I64) {
    static_cast<int64_t *>(ids.data)[index] = id;
  } else {
    static_cast<int32_t *>(ids.data)[index] = static_cast<int32_t>(id);
  }
}

IG_DEVICE float load_weight(const ig_tensor &weights, int64_t row) {
  if (weights.ndim == 0) return 1.0F;
  return static_cast<const float *>(weights.data)[row * weights.strides[0]];
}

IG_DEVICE bool is_in_table(const ig_rows_problem &problem, int64_t id) {
  return static_cast<uint64_t>(id) < static_cast<uint64_t>(problem.table_rows);
}

IG_DEVICE bool is_padding(const ig_rows_problem &problem, int64_t id) {
  return problem.args.has_padding_id && id == problem.args.padding_id;
}

IG_DEVICE bool is_bad(const ig_rows_problem &problem, int64_t id) {
  return !is_in_table(problem, id) && !is_padding(problem, id);
}

IG_DEVICE bool is_summed(const ig_rows_problem &problem, int64_t id) {
  return is_in_table(problem, id) && !is_padding(problem, id);
}

/* Unlike lane_index(), the compiler may keep this one in a register. */
IG_DEVICE int thread_lane() { return ptx::thread_index() % kWarpSize; }

/* By a whole warp. */
IG_DEVICE void report_fault(uint32_t *faults, uint32_t fault, bool saw_it) {
  if (ptx::any(saw_it) && thread_lane() == 0 && faults != nullptr) ptx::atomic_or(faults, fault);
}

IG_DEVICE void report_bad_ids(uint32_t *faults, bool saw_one) {
  report_fault(faults, IG_FAULT_BAD_ID, saw_one);
}

IG_DEVICE int grid_thread_index(int block_threads) {
  return ptx::block_index() * block_threads + ptx::thread_index();
}

}  // namespace ig::rows

/* For IG_ROW_TYPE_PAIRS. It defines a pair's two kernels from the struct Kernel, which has Params,
 * kThreads, kSharedBytes and a function template run<Table, Value, N>. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define IG_ROW_KERNELS(prefix, Table, Value)                                        \
  IG_KERNEL(prefix##_scalar_##Table##_##Value, Kernel::Params, Kernel::kThreads, 1, \
            Kernel::kSharedBytes, Kernel::run<Table, Value, 1>);                    \
  IG_KERNEL(prefix##_vector_##Table##_##Value, Kernel::Params, Kernel::kThreads, 1, \
            Kernel::kSharedBytes, Kernel::run<Table, Value, kVectorElements<Table, Value>>);
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
