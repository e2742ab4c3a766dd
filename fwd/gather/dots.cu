/* The gradient of a gather's weights, sm_80 and later.
 * Math:    dots[i] = dot(table[ids[i]], the row of values of entry i's bag), in f32.
 * Threads: a team of up to a warp takes a few neighbouring entries, which often share a bag.
 * Order:   columns come in groups of 16 bytes of the wider type, whatever the layout. Lane l runs
 *          sum = fma(a, b, sum) over groups l, l + 32 and so on. Lanes 1 apart are then added, then
 *          those 2 apart, and so on. */
#include "core/rows/bags.cuh"
#include "fwd/gather/gather.h"

namespace ig::rows {
namespace {

constexpr int kBlockThreads = 512;

/* The offsets of an entry's two rows. */
struct alignas(IG_VECTOR_BYTES) Pair {
  static constexpr int64_t kSkipped = INT64_MIN;
  int64_t in_table, in_values;
};

struct Shared {
  Pair pairs[IG_STAGED_ENTRIES];
  BagShared<kBlockThreads> located;
};

template <typename Table, typename Value, int N>
class Dots {
 public:
  IG_DEVICE explicit Dots(const ig_dots_params &params) : params_(params) {
    while (lanes_ < kWarpSize && int64_t{lanes_} * kGroup < params.problem.width) lanes_ *= 2;
  }

  /* For the staged entries. Few of them get a team each, with more of its columns in flight. */
  IG_DEVICE void write(Run run) const {
    if (run.length() * lanes_ <= 2 * kBlockThreads) {
      write_by<1, (N > 1 ? kBatch : 1)>(run);
    } else {
      write_by<kBatch, 1>(run);
    }
  }

 private:
  static constexpr int kGroup = kVectorElements<Table, Value>;
  static constexpr int kBatch = 8; /* pairs of packets that a thread has in flight */

  template <int kEntries, int kGroups>
  IG_DEVICE void write_by(Run run) const {
    const uint32_t warp_entries = kWarpSize / lanes_ * kEntries;
    IG_NO_UNROLL
    for (uint32_t start = warp_index() * warp_entries; start < run.length();
         start += kBlockThreads / kWarpSize * warp_entries) {
      const uint32_t first = start + thread_lane() / lanes_ * kEntries;
      const int count = clamp(static_cast<int>(run.length() - first), 0, kEntries);
      float sums[kEntries] = {};

      IG_NO_UNROLL
      for (int64_t column = int64_t{lane()} * kGroup; column < params_.problem.width;
           column += int64_t{lanes_} * kGroup * kGroups) {
        add_groups<kEntries, kGroups>(first, count, column, sums);
      }
      IG_NO_UNROLL for (int gap = 1; gap < lanes_; gap *= 2) {
        IG_UNROLL for (float &sum : sums) sum += ptx::shuffle_xor(sum, gap);
      }
      IG_NO_UNROLL for (int own = lane(); own < count; own += lanes_) {
        float sum = sums[0];
        IG_UNROLL for (int k = 1; k < kEntries; k++) sum = own == k ? sums[k] : sum;
        store(run, first + own, sum);
      }
    }
  }

  IG_DEVICE int lane() const { return thread_lane() & (lanes_ - 1); }

  template <typename Element>
  static IG_DEVICE Packet<Element, N> load(const ig_tensor &matrix, int64_t row_offset,
                                           int64_t column) {
    const int64_t offset = row_offset + (N > 1 ? column : column * matrix.strides[1]);
    return *reinterpret_cast<const Packet<Element, N> *>(static_cast<Element *>(matrix.data) +
                                                         offset);
  }

  /* Slot k of the batch is the k-th entry, or else this lane's k-th group of one entry. */
  template <int kEntries, int kGroups>
  IG_DEVICE void add_groups(uint32_t first, int count, int64_t begin,
                            float (&sums)[kEntries]) const {
    constexpr int kSlots = kEntries * kGroups;
    const ig_rows &args = params_.problem.args;
    const int64_t end = N > 1 ? begin + kGroup : lesser(begin + kGroup, params_.problem.width);
    IG_NO_UNROLL for (int64_t start = begin; start < end; start += N) {
      const auto column = [&](int k) { return start + int64_t{k / kEntries} * kWarpSize * kGroup; };
      const auto fits = [&](int k) { return k < kEntries || column(k) < params_.problem.width; };
      Packet<Table, N> rows[kSlots] = {};
      Packet<Value, N> values[kSlots] = {};
      IG_UNROLL for (int k = 0; k < kSlots; k++) {
        const int entry = k % kEntries;
        const Pair pair = ptx::shared_memory<Shared>().pairs[entry < count ? first + entry : 0];
        if (entry >= count || pair.in_table == Pair::kSkipped || !fits(k)) continue;
        rows[k] = load<Table>(args.table, pair.in_table, column(k));
        values[k] = load<Value>(args.values, pair.in_values, column(k));
      }
      IG_UNROLL for (int k = 0; k < kSlots; k++) {
        float &sum = sums[k % kEntries];
        if (!fits(k)) break;
        IG_UNROLL for (int j = 0; j < N; j++) sum = ptx::fma(rows[k].get(j), values[k].get(j), sum);
      }
    }
  }

  IG_DEVICE void store(Run run, uint32_t index, float sum) const {
    const uint32_t divisor = ptx::shared_memory<Shared>().located.divisors[index];
    if (divisor > 1) sum /= static_cast<float>(divisor);
    static_cast<float *>(params_.dots.data)[(run.begin + index) * params_.dots.strides[0]] = sum;
  }

  const ig_dots_params &params_;
  int lanes_ = 1; /* in a team */
};

struct Kernel {
  using Params = ig_dots_params;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  template <typename Table, typename Value, int N>
  static IG_DEVICE void run(const Params &params) {
    follow_previous_kernel();
    auto &shared = ptx::shared_memory<Shared>();
    const ig_rows &args = params.problem.args;
    Bags bags(params.problem, params.check, shared.located);
    const Dots<Table, Value, N> dots(params);
    block_part(params.problem.count).for_parts<IG_STAGED_ENTRIES>([&](Run run) {
      bags.locate(run, [&](const BagEntry &entry) {
        shared.pairs[entry.index - run.begin] = {
            entry.is_summed ? entry.id * args.table.strides[0] : Pair::kSkipped,
            entry.bag * args.values.strides[0]};
      });
      ptx::sync_block();
      dots.write(run);
      ptx::sync_block();
    });
  }
};

}  // namespace

IG_ROW_TYPE_PAIRS(IG_ROW_KERNELS, ig_dots)

}  // namespace ig::rows
