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
    for (bool more = Job::runs(params_); more;) {
      const auto place = PipelineState<kItems>::after(items_++);
      shared_.item_pipeline.wait_empty(place);
      Item &item = shared_.items[place.stage];
      WorkPlace work;
      do {
        ticket = params_.tickets != nullptr ? ptx::atomic_add(&params_.tickets[Job::kTicket], 1)
                                            : ticket + ptx::block_count();
        more = finder.template find<false, Job::kOwnsKeys>(Job::of(params_).schedule, ticket, work);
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
    const uint32_t group_parts = Job::kOwnsKeys ? params_.group.most_parts : 1;
    const uint32_t head_set = place.head_set / group_parts;
    const auto head = static_cast<int>(head_set / job.parts);
    item.sequence = Sequence::find(geometry(), place.sequence);
    item.head = head * pack;
    item.part = static_cast<int>(head_set) - head * job.parts;
    if constexpr (Job::kOwnsKeys) {
      ptx::forget_memory();
      item.group = GroupPart::of(params_.group, item.sequence.q.count, head,
                                 static_cast<int>(place.head_set % group_parts));
      ptx::forget_memory();
      if (!item.group.exists()) return false;
    }
    const int tiles = tiles_for(item.own<Job>().count * pack, rows);
    SplitTile split = {place.tile, {}, {}};
    if constexpr (Job::kIsForward) {
      if (!split.find(params_.inputs.splits, geometry(), item.sequence, tiles, place.tile))
        return false;
      item.parts = split.parts;
      item.keys = split.keys;
      if (params_.inputs.pages.rows != 0)
        item.shown = ShownKeys::of(Mask::of(geometry(), item.sequence));
    }
    item.first_row = (Job::kOwnsKeys ? split.tile : tiles - 1 - split.tile) * rows;
    return split.tile < tiles;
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
    const Rows &own = Job::kOwnsKeys ? item.sequence.k : item.sequence.q;
    shared_.step_finder.template start<Job>(params_, item);
    FoundStep next = shared_.step_finder.next(table, own, item.sequence.index);
    publish(item, next.flags != 0 ? Item::has_steps : Item::empty);
    IG_NO_UNROLL while (next.flags != 0) {
      FoundStep found = next;
      next = shared_.step_finder.next(table, own, item.sequence.index);
      if (next.flags == 0) found.flags |= Step::is_last | Step::is_last << Step::kConsumerBits;
      if constexpr (Job::kIsForward) {
        shared_.step_finder.mark_borders(found, params_.inputs.splits.segment_bits);
      }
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
      step.terms.find<kTier>(terms, item.sequence, found.head);
    } else if (ig_has_masks(&terms.masks)) {
      step.terms.find<IG_TIER_sparse>(terms, item.sequence, found.head);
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
    const auto load = [&](ig_operand operand, Span slabs) {
      load_runs(slabs, [&](Slab *run, Span some, Barrier *full) {
        if (Job::kIsForward && params_.inputs.pages.rows != 0) {
          const bool is_first_run = operand == IG_SCORE_OPERAND && some.begin == 0;
          load_pages(maps[operand], item, head, first_row, is_first_run, run, some, full);
        } else {
          load_boxes<Job, 0>(maps[operand], corner, run, some, full);
        }
      });
    };
    const Span values = {0, params_.slabs[IG_VALUE_OPERAND]};
    if constexpr (Job::kDotsValues) load(IG_VALUE_OPERAND, values);
    load(IG_SCORE_OPERAND, {0, params_.slabs[IG_SCORE_OPERAND]});
    if (Job::sums_transposed(params_)) {
      load_runs(values, [&](Slab *run, Span some, Barrier *full) {
        load_boxes<Job, 1>(maps[IG_VALUE_OPERAND], {{first_row, 0, head, 0, rows.batch}}, run, some,
                           full);
      });
    } else if (!Job::reuses_slabs(params_)) {
      const int first = item.part * IG_WIDE_RUN;
      load(IG_VALUE_OPERAND, Job::of(params_).tall != 0
                                 ? Span{first, lesser(first + IG_WIDE_RUN, values.end)}
                                 : values);
    }
  }

  /* Calls fill_run(run, its slabs, barrier) for one or two runs. The second takes the rest. */
  template <typename Fill>
  IG_DEVICE void load_runs(Span slabs, Fill fill_run) {
    IG_NO_UNROLL for (Span some = {slabs.begin, lesser(slabs.begin + IG_WIDE_RUN, slabs.end)};
                      some.begin < slabs.end; some = {some.end, slabs.end}) {
      shared_.run_pipeline.wait_empty(run_);
      fill_run(shared_.run_of(params_, run_.stage), some,
               shared_.run_pipeline.expect(run_, some.size() * Slab::kBytes));
      advance(run_, params_.pipeline_runs);
    }
  }

  template <typename Job, int kColumnAxis>
  IG_DEVICE void load_boxes(const ig_tile_map &map, BoxCorner corner, Slab *run, Span slabs,
                            Barrier *full) const {
    IG_UNROLL for (int slab = 0; slab < (Job::kIsForward ? IG_WIDE_LONG_RUN : IG_WIDE_RUN);
                   slab++) {
      if (slab > 0 && slab >= slabs.end - slabs.begin) break;
      corner.at[kColumnAxis] = (slabs.begin + slab) * IG_SLAB;
      run[slab].load_rows(map, corner, 0, 1, full, Job::kIsForward && params_.streams_keys != 0);
    }
  }

  IG_DEVICE void load_pages(const ig_tile_map &map, const Item &item, int head, int first_key,
                            bool is_first_run, Slab *run, Span slabs, Barrier *full) const {
    IG_NO_UNROLL for (int row = 0; row < IG_WIDE_ROWS; row += params_.key_box_rows) {
      /* All of a step's runs have the same corners, so they are kept if they are few. */
      BoxCorner &kept = shared_.page_corners[row / kLeastKeptBox];
      if (is_first_run || params_.key_box_rows < kLeastKeptBox) {
        kept = page_corner(params_.inputs.pages, item.sequence, item.shown, head, first_key + row,
                           params_.key_box_rows);
      }
      BoxCorner corner = kept;
      IG_NO_UNROLL for (int slab = slabs.begin; slab < slabs.end; slab++) {
        corner.at[0] = slab * IG_SLAB;
        run[slab - slabs.begin].load_rows(map, corner, row, 1, full, params_.streams_keys != 0);
      }
    }
  }

  const ig_wide_params &params_;
  Memory &shared_;
  uint32_t items_ = 0, steps_ = 0;
  RunState run_;
};

}  // namespace ig::wide
#endif
