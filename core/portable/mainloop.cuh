/* The portable mainloops: they bring a block its operands, and multiply them. A block owns a tile
 * of one side, and at each step a tile of the other side passes. The next load always runs beside
 * the current products.
 * After a barrier, all threads call start. For each step they then call dots for each operand that
 * gives scores or dP, and add_passing for each that is summed, in the order of ig_operand. They
 * call prepare_next after the first dots, but before them if a ResidentMainloop has kPreparesFirst.
 * ChunkedMainloop takes either order. */
#ifndef IG_CORE_PORTABLE_MAINLOOP_CUH
#define IG_CORE_PORTABLE_MAINLOOP_CUH

#include "core/portable/products.cuh"

namespace ig::portable {

/* A warp with 32 keys keeps so many of their columns in registers, which spares shared memory's
 * bandwidth. More would spill. */
constexpr int kHeldColumns = 32;

/* A block owns kOwnRows rows, kStepRows pass at a step, and it holds kColumns columns of each. */
template <ig_job kJob, typename ElementType, int kOwnRows, int kStepRows, int kColumns,
          bool kMayBePaged = false>
struct Shape {
  static constexpr bool kHasPages = kMayBePaged;
  using Element = ElementType;
  static constexpr int kRows = kOwnRows;
  static constexpr int kStep = kStepRows;
  static constexpr int kWidth = kColumns;
  static constexpr int kFragments = kRows / (kWarps * IG_WARP_ROWS);
  static constexpr int kOwnSide = kJob == IG_JOB_dk_dv ? IG_KEYS : IG_QUERIES;
  static constexpr int kPassingSide = kJob == IG_JOB_dk_dv ? IG_QUERIES : IG_KEYS;
  static constexpr bool kCrowded = kOwnSide == IG_KEYS || kJob == IG_JOB_lse;
  static constexpr int kDotted = kJob == IG_JOB_output || kJob == IG_JOB_lse ? 1 : 2;
  static constexpr int kFirstSummed = kJob == IG_JOB_output ? IG_VALUE_OPERAND : IG_SCORE_OPERAND;
  static constexpr int kSummed =
      kJob == IG_JOB_d_bias || kJob == IG_JOB_lse ? 0 : (kJob == IG_JOB_dk_dv ? 2 : 1);
  /* A third block hides more of the forward's softmax, where that spills no register. */
  static constexpr int kBlocksPerSm =
      kJob == IG_JOB_output && kFragments == 2 && kWidth == IG_SLAB && !ptx::kIsBlackwell ? 3 : 2;

  static constexpr int kHeld = kJob == IG_JOB_dk_dv && kFragments == 2 ? kHeldColumns : 0;

  using OwnTile = Tile<Element, kRows, kWidth>;
  using PassingTile = Tile<Element, kStep, kWidth>;
  using Scores = float[kFragments][kStep / 2];
  using Accumulator = float[kFragments][kWidth / 2];

  /* Where one of this warp's fragments starts among the owned rows. */
  static IG_DEVICE int fragment_row(int fragment) {
    return static_cast<int>(static_cast<uint32_t>(ptx::thread_index()) / kWarpSize * kFragments +
                            fragment) *
           IG_WARP_ROWS;
  }
};

template <int kFragments, int kCount>
IG_DEVICE void clear(float (&values)[kFragments][kCount]) {
  IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) fill(values[fragment], 0);
}

struct Step {
  TileOrigin own, passing;
  const Sequence *sequence; /* only where keys may be paged */
};

template <typename Shape>
IG_DEVICE void load_passing(typename Shape::PassingTile &tile, const ig_attention_inputs &inputs,
                            int operand, const Step &step, int first_column) {
  const ig_tensor &tensor = inputs.operands[Shape::kPassingSide][operand];
  if (Shape::kHasPages && inputs.pages.rows != 0) {
    tile.load_pages(tensor, inputs.pages, inputs.geometry, *step.sequence, step.passing,
                    first_column);
  } else {
    tile.load(tensor, step.passing, first_column);
  }
}

/* For heads that fit: the owned tiles stay, and a step is one load. */
template <typename Shape>
class ResidentMainloop {
 public:
  /* Some forwards have no registers for the addresses beside the scores. */
  static constexpr bool kPreparesFirst = Shape::kBlocksPerSm > 2 ||
                                         (ptx::kIsBlackwell && Shape::kDotted == 1);

  struct Memory {
    typename Shape::OwnTile own[Shape::kDotted];
    typename Shape::PassingTile passing[2][IG_OPERANDS];
  };

  IG_DEVICE ResidentMainloop(const ig_attention_inputs &inputs, Memory &memory,
                             int /*first_column*/)
      : inputs_(inputs), memory_(memory) {}

  IG_DEVICE void start(const Step &first) {
    IG_UNROLL for (int operand = 0; operand < Shape::kDotted; operand++) {
      memory_.own[operand].load(inputs_.operands[Shape::kOwnSide][operand], first.own, 0);
    }
    load(first);
    if constexpr (Shape::kHeld > 0) {
      finish_loads();
      held_.read(memory_.own[IG_SCORE_OPERAND], Shape::fragment_row(0));
    }
    IG_UNROLL for (int operand = 0; kKeepsSources && operand < IG_OPERANDS; operand++) {
      const TileOrigin top = {first.passing.rows, first.passing.head, 0};
      sources_[operand] = ptx::opaque(share(operand, top).source);
    }
  }

  IG_DEVICE void prepare_next(const Step &next, bool has_next) {
    if constexpr (kPreparesFirst) take_stage();
    /* Beside the products of f32, a load's arithmetic hardly counts. */
    if constexpr (kPreparesFirst || std::is_same_v<typename Shape::Element, float>) {
      if (has_next) load(next);
      return;
    }
    const auto &tensors = inputs_.operands[Shape::kPassingSide];
    const bool in_vectors = Shape::PassingTile::has_whole_vectors(tensors[IG_SCORE_OPERAND]) &&
                            Shape::PassingTile::has_whole_vectors(tensors[IG_VALUE_OPERAND]) &&
                            !(Shape::kHasPages && inputs_.pages.rows != 0);
    IG_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
      auto own = share(operand, next.passing);
      if constexpr (kKeepsSources) {
        const uint32_t bytes = next.passing.first_row * sizeof(typename Shape::Element);
        own.source = sources_[operand] + bytes * tensors[operand].strides[IG_AXIS_ROW];
      }
      own.load_vectors_if(has_next && in_vectors);
    }
    if (has_next && !in_vectors) load(next);
  }

  IG_DEVICE void dots(typename Shape::Scores &scores, ig_operand operand) {
    if (!kPreparesFirst && operand == IG_SCORE_OPERAND) take_stage();
    clear(scores);
    if constexpr (Shape::kHeld > 0) {
      if (operand == IG_SCORE_OPERAND) {
        return add_dots<true>(scores, memory_.own[operand], Shape::fragment_row(0),
                              memory_.passing[stage_][operand], held_);
      }
    }
    add_dots<Shape::kOwnSide == IG_KEYS>(scores, memory_.own[operand], Shape::fragment_row(0),
                                         memory_.passing[stage_][operand]);
  }

  IG_DEVICE void add_passing(typename Shape::Accumulator &accumulator,
                             const typename Shape::Scores &weights, ig_operand operand) {
    add_weighted(accumulator, weights, memory_.passing[stage_][operand]);
  }

 private:
  /* The steps of dQ at the widest head are too short to hide the arithmetic of their addresses. */
  static constexpr bool kKeepsSources = Shape::kOwnSide == IG_QUERIES && Shape::kDotted == 2 &&
                                        Shape::kFragments == 2 && Shape::kWidth > IG_SLAB;

  IG_DEVICE auto share(int operand, const TileOrigin &place) const {
    return memory_.passing[stage_ ^ 1][operand].share(
        inputs_.operands[Shape::kPassingSide][operand], place, 0);
  }

  IG_DEVICE void take_stage() {
    finish_loads();
    stage_ ^= 1;
  }

  IG_DEVICE void load(const Step &step) {
    IG_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
      load_passing<Shape>(memory_.passing[stage_ ^ 1][operand], inputs_, operand, step, 0);
    }
  }

  const ig_attention_inputs &inputs_;
  Memory &memory_;
  int stage_ = 1;
  HeldColumns<Shape::kFragments, Shape::kHeld> held_;
  int64_t sources_[IG_OPERANDS]; /* this thread's, in the head's first tile */
};

/* For any head, and for owned rows that change between steps. A step is a load of both sides for
 * each chunk of columns of a dot product, and then one for each sum, from `first_column` on. */
template <typename Shape>
class ChunkedMainloop {
 public:
  static constexpr bool kPreparesFirst = true;

  struct Memory {
    typename Shape::OwnTile own[2];
    typename Shape::PassingTile passing[2];
    Step steps[2];
  };

  IG_DEVICE ChunkedMainloop(const ig_attention_inputs &inputs, Memory &memory, int first_column)
      : inputs_(inputs), memory_(memory), first_column_(first_column) {}

  IG_DEVICE void start(const Step &first) {
    if (ptx::thread_index() == 0) memory_.steps[0] = first;
    ptx::sync_block();
    load();
  }

  IG_DEVICE void prepare_next(const Step &next, bool has_next) {
    if (ptx::thread_index() == 0) memory_.steps[step_ ^ 1] = next;
    has_next_ = has_next;
  }

  IG_DEVICE void dots(typename Shape::Scores &scores, ig_operand operand) {
    clear(scores);
    IG_NO_UNROLL for (int chunk = 0; chunk < chunks(operand); chunk++) {
      advance();
      add_dots<Shape::kOwnSide == IG_KEYS>(scores, memory_.own[stage_], Shape::fragment_row(0),
                                           memory_.passing[stage_]);
    }
  }

  IG_DEVICE void add_passing(typename Shape::Accumulator &accumulator,
                             const typename Shape::Scores &weights, ig_operand /*operand*/) {
    advance();
    add_weighted(accumulator, weights, memory_.passing[stage_]);
  }

 private:
  IG_DEVICE int chunks(int operand) const {
    if (operand >= Shape::kDotted) return 0;
    const int64_t columns = inputs_.operands[IG_KEYS][operand].shape[IG_AXIS_DIM];
    return tiles_for(static_cast<int>(columns), Shape::kWidth);
  }

  IG_DEVICE int dot_loads() const { return chunks(IG_SCORE_OPERAND) + chunks(IG_VALUE_OPERAND); }

  IG_DEVICE void advance() {
    finish_loads();
    stage_ ^= 1;
    if (++load_ == dot_loads() + Shape::kSummed) {
      if (!has_next_) return;
      load_ = 0;
      step_ ^= 1;
    }
    load();
  }

  IG_DEVICE void load() {
    int operand = Shape::kFirstSummed + load_ - dot_loads();
    int column = first_column_;
    const Step &step = memory_.steps[step_];
    if (load_ < dot_loads()) {
      operand = load_ < chunks(IG_SCORE_OPERAND) ? IG_SCORE_OPERAND : IG_VALUE_OPERAND;
      column = (load_ - operand * chunks(IG_SCORE_OPERAND)) * Shape::kWidth;
      memory_.own[stage_ ^ 1].load(inputs_.operands[Shape::kOwnSide][operand], step.own, column);
    }
    load_passing<Shape>(memory_.passing[stage_ ^ 1], inputs_, operand, step, column);
  }

  const ig_attention_inputs &inputs_;
  Memory &memory_;
  const int first_column_;
  bool has_next_ = false;
  int step_ = 0, load_ = 0; /* of the latest load */
  int stage_ = 1;
};

}  // namespace ig::portable
#endif
