/* The sm90 backward's epilogue. A consumer puts each 64 rows of a gradient's slab in the next of
 * three slots in shared memory, and goes on. Each slot's writer (bwd/sm90/writer.cuh) takes it from
 * there. */
#ifndef IG_BWD_SM90_EPILOGUE_CUH
#define IG_BWD_SM90_EPILOGUE_CUH

#include "bwd/sm90/accumulators.cuh"
#include "core/sm90/tile.cuh"

namespace ig::backward {

constexpr int kConsumers = IG_KEY_TILE / kWarpgroupRows;
constexpr int kSlots = 3;
constexpr int kTileValues = IG_SLAB / 2; /* in one thread */
constexpr int kLineValues = kLineBytes / sizeof(float);

/* What a consumer leaves in a slot: its split in f32, or the finished gradient, rounded. That is
 * its split alone, or added to what the writer has fetched. */
enum class SlotContents : uint8_t { split, rounded, added_and_rounded };

/* A warp's rows of a slot, for a slab of kWidth columns. */
template <int kWidth>
union SlotRows {
  static_assert(kWidth == IG_SLAB || kWidth == IG_SLAB / 2, "its swizzle, and room for `rounded`");
  Vector<float, 2> pairs[IG_WARP_ROWS][kWidth / 2];
  Tile<IG_WARP_ROWS, IG_SLAB> rounded;
};

/* The rows of a half slab lie together too, so that they move as one run. */
struct Slot {
  template <int kWidth>
  IG_DEVICE SlotRows<kWidth> &rows(int warp) {
    return reinterpret_cast<SlotRows<kWidth> *>(whole)[warp];
  }

  SlotRows<IG_SLAB> whole[kWarpgroupWarps];
};

/* The columns that a kernel for kDim sends of its last slab. */
template <int kDim>
constexpr int kLastWidth = IG_SLAB - (kInSlabs<kDim> - kDim);

/* Where a lane's values i and i + 1 of a product lie in a warp's rows. */
class PairPlaces {
 public:
  IG_DEVICE PairPlaces() {
    const auto lane = static_cast<uint32_t>(lane_index());
    const auto row = static_cast<int>(lane / 4);
    first_bytes_ = 4 * (row * IG_SLAB + accumulator_column(row, static_cast<int>(lane % 4 * 2)));
  }

  template <int kWidth>
  IG_DEVICE Vector<float, 2> &at(SlotRows<kWidth> &rows, int i) const {
    const uint32_t first = first_bytes_ - first_bytes_ / (4 * IG_SLAB) * (4 * (IG_SLAB - kWidth));
    /* NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): shared memory */
    char *start = reinterpret_cast<char *>(&rows.pairs[8 * half_of(i)][i / 16 * 16]);
    return *reinterpret_cast<Vector<float, 2> *>(start + (first ^ i / 4 % 4 * 32));
  }

 private:
  uint32_t first_bytes_; /* in a whole slab */
};

struct SlotSignals {
  /* The slot is free. Each consumer has its own, since it must see every phase that it waits on. */
  Barrier open[kConsumers];
  Barrier filled;
  SlotContents contents;
  /* The accumulator's lines that the writer has fetched, which nobody will read again. */
  uint8_t fetched_lines;
  uint32_t first_line;
  /* The semaphore that the writer has yet to release, or 0, and the rank to set it to. They are
   * here because the writer has no registers for them. */
  uint32_t held_semaphore, next_rank;

  IG_DEVICE void init() {
    held_semaphore = 0;
    IG_UNROLL for (Barrier &barrier : open) ptx::barrier_init(&barrier, 1);
    ptx::barrier_init(&filled, kWarpgroupWarps);
  }
};

/* A consumer's side of the slots. The two consumers' tiles alternate, and the second's comes
 * first. With kHoldsPlaces, a lane's place in a slot stays in a register. */
template <typename Element, int kDim, bool kHoldsPlaces>
class Epilogue {
 public:
  IG_DEVICE Epilogue(Slot *slots, SlotSignals *signals, int warp)
      : slots_(slots),
        signals_(signals),
        consumer_(warp / kWarpgroupWarps),
        warp_(warp % kWarpgroupWarps),
        slot_(1 - consumer_) {}

  /* Sends every slab of a gradient. */
  template <int kSlab = 0>
  IG_DEVICE void send_slabs(const float (&gradient)[kDim / 2],
                            const ig_gradient_accumulator &accumulator) {
    constexpr int kEnd = (kSlab + 1) * IG_SLAB < kDim ? (kSlab + 1) * IG_SLAB : kDim;
    write_columns(open(), columns_of<kSlab * IG_SLAB, kEnd>(gradient), accumulator);
    close();
    if constexpr (kEnd < kDim) send_slabs<kSlab + 1>(gradient, accumulator);
  }

  /* Sends a product that is the gradient's slab `slab`. */
  IG_DEVICE void send(const float (&product)[kTileValues], int slab,
                      const ig_gradient_accumulator &accumulator) {
    write(open(), product, slab, accumulator);
    close();
  }

  /* The same in three parts, for a caller that starts products between them: open, write and
   * close. */
  IG_DEVICE SlotContents open() {
    SlotSignals &signals = signals_[slot_];
    ptx::barrier_wait(&signals.open[consumer_], parities_ >> slot_ & 1U);
    return static_cast<SlotContents>(ptx::uniform(static_cast<int>(signals.contents)));
  }

  IG_DEVICE void write(SlotContents contents, const float (&product)[kTileValues], int slab,
                       const ig_gradient_accumulator &accumulator) {
    if (kLastWidth<kDim> < IG_SLAB && slab > 0) {
      write_columns(contents, columns_of<0, kLastWidth<kDim>>(product), accumulator);
    } else {
      write_columns(contents, product, accumulator);
    }
  }

  /* The fence here waits for what `write` stored, so other work should come between the two. */
  IG_DEVICE void close() {
    ptx::fence_async_shared();
    ptx::sync_warp();
    ptx::barrier_arrive_warp(&signals_[slot_].filled);
    parities_ ^= 1U << slot_;
    slot_ += slot_ + kConsumers < kSlots ? kConsumers : kConsumers - kSlots;
  }

 private:
  /* L2 would otherwise write the dead sums to memory. */
  IG_DEVICE void discard_fetched(const ig_gradient_accumulator &accumulator) const {
    const SlotSignals &signals = signals_[slot_];
    const uint32_t line = warp_ * kWarpSize + lane_index();
    ptx::discard_if(line < signals.fetched_lines,
                    accumulator.values + (int64_t{signals.first_line} + line) * kLineValues);
  }

  template <int kCount>
  IG_DEVICE void write_columns(SlotContents contents, const float (&product)[kCount],
                               const ig_gradient_accumulator &accumulator) {
    auto &rows = slots_[slot_].rows<2 * kCount>(warp_);
    const PairPlaces places = kHoldsPlaces ? places_ : PairPlaces();
    float totals[kCount];
    IG_UNROLL for (int i = 0; i < kCount; i++) totals[i] = product[i];
    if (contents == SlotContents::split) {
      IG_UNROLL for (int i = 0; i < kCount; i += 2) {
        places.at(rows, i) = {{totals[i], totals[i + 1]}};
      }
    } else {
      if (contents == SlotContents::added_and_rounded) {
        discard_fetched(accumulator);
        IG_UNROLL for (int i = 0; i < kCount; i += 2) {
          const Vector<float, 2> earlier = places.at(rows, i);
          totals[i] += earlier.at[0];
          totals[i + 1] += earlier.at[1];
        }
        ptx::sync_warp();
      }
      IG_UNROLL for (float &total : totals) total *= accumulator.scale;
      Packed<2 * kCount> rounded;
      rounded.template round<Element>(totals);
      rows.rounded.write(0, rounded);
    }
  }

  Slot *slots_;
  SlotSignals *signals_;
  const int consumer_, warp_;
  const PairPlaces places_;
  int slot_;
  uint32_t parities_ = 0; /* a parity for each slot */
};

}  // namespace ig::backward
#endif
