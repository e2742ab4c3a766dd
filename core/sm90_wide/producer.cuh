/* The thread of a wide kernel that draws items, describes their steps and loads what passes. */
#ifndef IG_CORE_SM90_WIDE_PRODUCER_CUH
#define IG_CORE_SM90_WIDE_PRODUCER_CUH

#include "core/attention/schedule.cuh"
#include "core/sm90_wide/shared.cuh"

namespace ig::wide {

template <typename Memory, ig_tier kTier>
class Producer {
 public:
  IG_DEVICE Producer(const ig_wide_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  /* For a job that owns keys, end_step(item, head, first_query, place) fills the step's stats and
   * signals the step. */
  template <typename Job, typename EndStep>
  IG_DEVICE void run(EndStep end_step) {
    WorkFinder finder;
    uint32_t ticket = ptx::block_index() - ptx::block_count();
    for (bool more = true; more;) {
      const auto place = PipelineState<kItems>::after(items_++);
      shared_.item_pipeline.wait_empty(place);
      Item &item = shared_.items[place.stage];
      WorkPlace work;
      do {
        ticket = params_.tickets != nullptr ? ptx::atomic_add(&params_.tickets[Job::kTicket], 1)
                                            : ticket + ptx::block_count();
        more = finder.find(Job::of(params_).schedule, ticket, work);
      } while (more && !describe<Job>(work, item));
      if (more) {
        run_steps<Job>(item, end_step);
      } else {
        publish(item, Item::ends_job);
      }
    }
  }

 private:
  IG_DEVICE const ig_geometry &geometry() const { return params_.inputs.geometry; }

  template <typename Job>
  IG_DEVICE int own_rows() const {
    return IG_WIDE_ROWS << Job::of(params_).tall;
  }

  /* False if the sequence has no such rows. Query tiles count back from the last, so that a causal
   * sequence's longest items come first. */
  template <typename Job>
  IG_DEVICE bool describe(const WorkPlace &place, Item &item) const {
    const ig_wide_job &job = Job::of(params_);
    const int rows = own_rows<Job>();
    const int pack = Job::pack(params_);
    const auto splits = static_cast<uint32_t>(Job::kIsForward ? params_.inputs.splits.count : 1);
    const uint32_t head_split = static_cast<uint32_t>(place.head_set) / job.parts;
    const int part = place.head_set - static_cast<int>(head_split) * job.parts;
    item.sequence = Sequence::find(geometry(), place.sequence);
    item.head = static_cast<int>(head_split / splits) * pack;
    item.split = static_cast<int>(head_split % splits);
    item.part = part;
    const int count = item.own<Job>().count * pack;
    int tile = Job::kOwnsKeys ? place.tile : tiles_for(count, rows) - 1 - place.tile;
    if (pack > 1) tile = part;
    item.first_row = tile * rows;
    return tile >= 0 && item.first_row < count;
  }

  IG_DEVICE void publish(Item &item, Item::State state) {
    item.state = state;
    shared_.item_pipeline.expect(PipelineState<kItems>::after(items_ - 1), 0);
  }

  /* A step goes out once the next is found, so that the last can be marked. */
  template <typename Job, typename EndStep>
  IG_DEVICE void run_steps(Item &item, EndStep end_step) {
    const ig_tile_table &table = Job::of(params_).table;
    const int key_head = Job::kOwnsKeys ? 0 : item.head / (geometry().heads_q / geometry().heads_k);
    shared_.step_finder.template start<Job>(params_, item);
    FoundStep next = shared_.step_finder.next(table, item.sequence.index);
    publish(item, next.flags != 0 ? Item::has_steps : Item::empty);
    IG_NO_UNROLL while (next.flags != 0) {
      FoundStep found = next;
      next = shared_.step_finder.next(table, item.sequence.index);
      if (next.flags == 0) found.flags |= Step::is_last | Step::is_last << Step::kConsumerBits;
      const auto place = begin_step(item, found);
      if constexpr (Job::kOwnsKeys) {
        end_step(item, found.head, found.tile * IG_WIDE_ROWS, place);
      } else {
        shared_.step_pipeline.expect(place, 0);
      }
      load_step<Job>(item, Job::kOwnsKeys ? found.head : key_head, found.tile * IG_WIDE_ROWS);
    }
  }

  IG_DEVICE PipelineState<kSteps> begin_step(const Item &item, FoundStep found) {
    const auto place = PipelineState<kSteps>::after(steps_++);
    shared_.step_pipeline.wait_empty(place);
    Step &step = shared_.steps[place.stage];
    step.first_row = found.tile * IG_WIDE_ROWS;
    step.flags = found.flags;
    const ig_score_terms &terms = params_.inputs.terms;
    if constexpr (kTier == IG_TIER_full) {
      step.terms.find<kTier>(terms, item.sequence.index, found.head);
    } else if (terms.blocks.mask.ndim != 0) {
      step.terms.find<IG_TIER_sparse>(terms, item.sequence.index, found.head);
    }
    return place;
  }

  /* In the order of the products. */
  template <typename Job>
  IG_DEVICE void load_step(const Item &item, int head, int first_row) {
    const auto &maps = params_.maps[Job::kPassingSide];
    const Rows &rows = Job::kOwnsKeys ? item.sequence.q : item.sequence.k;
    const BoxCorner corner =
        rows.corner(longest_of(geometry(), Job::kPassingSide), head, first_row);
    const Span values = {0, params_.slabs[IG_VALUE_OPERAND]};
    if constexpr (Job::kDotsValues) load<0>(maps[IG_VALUE_OPERAND], corner, values);
    load<0>(maps[IG_SCORE_OPERAND], corner, {0, params_.slabs[IG_SCORE_OPERAND]});
    if (Job::sums_transposed(params_)) {
      load<1>(maps[IG_VALUE_OPERAND], {{first_row, 0, head, 0, rows.batch}}, values);
    } else if (!Job::reuses_slabs(params_)) {
      const int first = item.part * IG_WIDE_RUN;
      load<0>(maps[IG_VALUE_OPERAND], corner,
              Job::of(params_).tall != 0 ? Span{first, lesser(first + IG_WIDE_RUN, values.end)}
                                         : values);
    }
  }

  template <int kColumnAxis>
  IG_DEVICE void load(const ig_tile_map &map, BoxCorner corner, Span slabs) {
    IG_NO_UNROLL for (int first = slabs.begin; first < slabs.end; first += IG_WIDE_RUN) {
      const int count = lesser<int>(slabs.end - first, IG_WIDE_RUN);
      Slab *run = &shared_.slabs[run_.stage * params_.run_slabs];
      shared_.run_pipeline.wait_empty(run_);
      Barrier *full = shared_.run_pipeline.expect(run_, count * Slab::kBytes);
      IG_UNROLL for (int slab = 0; slab < IG_WIDE_RUN; slab++) {
        if (slab > 0 && slab >= count) break;
        corner.at[kColumnAxis] = (first + slab) * IG_SLAB;
        run[slab].load(map, corner, 1, full);
      }
      advance(run_, params_.pipeline_runs);
    }
  }

  const ig_wide_params &params_;
  Memory &shared_;
  uint32_t items_ = 0, steps_ = 0;
  RunState run_;
};

}  // namespace ig::wide
#endif
