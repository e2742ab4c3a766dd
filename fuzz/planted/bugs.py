"""Bugs to plant in the kernels, each as a few exact replacements in one file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bug:
    name: str
    what: str
    path: str
    edits: dict[str, str]  # each key must occur exactly once
    target: str = "attention"


BUGS = [
    Bug(
        "tail-load",
        "OGradDotO loads one row past the last",
        "bwd/ograd_dot_o/ograd_dot_o.cu",
        {"lesser(row_of(i), sequence_.q.count - 1)": "lesser(row_of(i), sequence_.q.count)"},
    ),
    Bug(
        "tail-store",
        "The forward stores an LSE past the last row",
        "fwd/sm90/epilogue.cuh",
        {"own.row < rows && own.head": "own.row <= rows && own.head"},
    ),
    Bug(
        "offset-32",
        "A row's offset is 32 bits wide",
        "core/attention/sequence.cuh",
        {"IG_DEVICE int64_t row_offset(": "IG_DEVICE int row_offset("},
    ),
    Bug(
        "block-barrier",
        "No block barrier after the forward sets up its mbarriers",
        "fwd/sm90/kernel.cuh",
        {"ptx::sync_block();": ""},
    ),
    Bug(
        "named-barrier",
        "No barrier between the consumers that share dS",
        "core/sm90/pipeline.cuh",
        {
            "ptx::named_sync(1 + consumer, 2 * kWarpgroupSize);": "",
            "ptx::named_arrive(": "if (false) ptx::named_arrive(",
        },
    ),
    Bug(
        "load-wait",
        "No wait for the TMA load of dO",
        "bwd/sm90/consumer.cuh",
        {"shared_.d_o_pipeline.wait_full(d_o_);": ""},
    ),
    Bug(
        "product-wait",
        "No wait for the wgmma of dP",
        "bwd/sm90/consumer.cuh",
        {"apply_mask(scores);\n    finish_product<0>(d_weights);": "apply_mask(scores);"},
    ),
    Bug(
        "sum-wait",
        "A dQ split releases its semaphore before it has reached memory",
        "bwd/sm90/writer.cuh",
        {"ptx::bulk_wait();": ""},
    ),
    Bug(
        "kernel-wait",
        "DqDkDv does not wait for OGradDotO",
        "bwd/sm90/producer.cuh",
        {"ptx::wait_previous_kernel();": ""},
    ),
    Bug(
        "proxy-fence",
        "No proxy fence between writing dS and the wgmma that reads it",
        "bwd/sm90/consumer.cuh",
        {"    }\n    ptx::fence_async_shared();": "    }"},
    ),
    Bug(
        "dq-order",
        "dQ's splits are added as they come; the sum stays accurate",
        "bwd/sm90/writer.cuh",
        {
            "ptx::wait_until_equal(&params_.counters[semaphore], tile.rank);": (
                "ptx::wait_previous_kernel();"
                "while (ptx::atomic_add(&params_.counters[semaphore], 0) <"
                " (fetches ? tile.rank : 1U)) {}"
            ),
            "ptx::store_release(&params_.counters[signals_.held_semaphore], signals_.next_rank);": (
                "ptx::wait_previous_kernel();"
                "ptx::atomic_add(&params_.counters[signals_.held_semaphore], 1);"
            ),
        },
    ),
    Bug(
        "unset-counter",
        "The dQ semaphores keep what the workspace held",
        "bwd/ograd_dot_o/ograd_dot_o.cu",
        {"i < params.counter_count;": "i < 1;"},
    ),
    Bug(
        "unset-tickets",
        "The forward's ticket counter is not zeroed",
        "fwd/common/reset_tickets.cu",
        {"*params.tickets = 0;": "(void)params;"},
    ),
    Bug(
        "absent-tile",
        "dQ waits for a key tile that the window hides",
        "core/attention/band.cuh",
        {"greater(band.begin / tile_keys,": "greater((band.begin - 1) / tile_keys,"},
    ),
    Bug(
        "mask-edge",
        "A tile with one hidden score skips its mask",
        "core/attention/band.cuh",
        {"key_end(first_query) / tile_keys": "key_end(first_query + 1) / tile_keys"},
    ),
    Bug(
        "unwritten-rows",
        "dQ is not written for rows that see no key",
        "bwd/ograd_dot_o/ograd_dot_o.cu",
        {"block.zero_dq();": ""},
    ),
    Bug(
        "short-workspace",
        "The workspace lacks the last pair of row statistics",
        "bwd/ograd_dot_o/plan.c",
        {
            "ig_plan_take(plan, pairs, heads * sizeof": (
                "ig_plan_take(plan, pairs - pairs % 2, heads * sizeof"
            )
        },
    ),
    Bug(
        "sms-order",
        "The order of dK and dV follows the number of multiprocessors",
        "core/plan/group_parts.c",
        {"IG_ITEM_STEPS / steps": "plan->device.sms / steps"},
    ),
    Bug(
        "neighbour-order",
        "The order of dK and dV follows max_seqlen",
        "bwd/sm90/work.cuh",
        {"params.parts, found.q.count,": "params.parts, params.geometry.max_q,"},
    ),
    Bug(
        "stats-wait",
        "DqDkDv does not wait for deferred statistics",
        "bwd/ograd_dot_o/deferred.cuh",
        {"if (params.blocks == 0) return;": "if (params.blocks >= 0) return;"},
    ),
    Bug(
        "wide-discard",
        "The last split of a short tile discards the sums of the rows after it",
        "bwd/sm90/writer.cuh",
        {"fetched_lines = count *": "fetched_lines = IG_GRADIENT_TILE_ROWS *"},
    ),
    Bug(
        "part-wait",
        "A part of a wide gradient does not wait for the one before",
        "bwd/sm90_wide/part_sums.cuh",
        {"ptx::wait_in_warp_until_equal(semaphore, rank);": ""},
    ),
    Bug(
        "last-stretch",
        "A block that takes stretches in turn leaves out the last",
        "core/attention/group_parts.cuh",
        {"in_turn != 0 && rank + 1 < count": "in_turn != 0 && rank + 2 < count"},
    ),
    Bug(
        "half-slab",
        "The accumulators of the backward fitted to 96 have whole slabs",
        "bwd/sm90/plan.c",
        {"fitted != 0 ? fitted : 2 * IG_SLAB": "0 * fitted + 2 * IG_SLAB"},
    ),
    Bug(
        "early-queries",
        "The forward at dim 256 gives Q's memory back while O is still leaving through it",
        "fwd/sm90/consumer.cuh",
        {"false;\n    if (ptx::elect_one()) ptx::bulk_wait_read();": "false;"},
    ),
    Bug(
        "bias-sums",
        "The short backward does not zero its sums of a shared bias's gradient",
        "bwd/short/short_backward.cu",
        {"backward.bias_sums(key) = {};": "(void)key;"},
    ),
    Bug(
        "decode-order",
        "Decoding folds its key splits in descending order; the sum stays accurate",
        "core/attention/key_splits.cuh",
        {"parts.first += split;": "parts.first += parts.count - 1 - split;"},
    ),
    Bug(
        "shared-page",
        "Each use of a shared page writes its own sum",
        "bwd/pages/sum_into_pages.cu",
        {"if (first_use_ > 0 && page_of(first_use_ - 1) == page_) return;": ""},
    ),
    Bug(
        "hidden-split",
        "dQ waits for a key tile that the block mask hides",
        "bwd/sm90/work.cuh",
        {"tiles.has_table() ? among(tiles)": "!tiles.has_table() ? among(tiles)"},
    ),
    Bug(
        "range-edge",
        "A cell in which a range begins counts as whole",
        "core/plan/range_cells.cu",
        {"(seen.begin + size - 1) >> shift": "seen.begin >> shift"},
    ),
    Bug(
        "cell-rows",
        "A boolean mask's cell knows only what its last rows show",
        "core/plan/pack_blocks.cu",
        {"shows_ |= bits;": "shows_ = bits;"},
    ),
    Bug(
        "shared-cell",
        "A cell that both consumers see is freed as soon as one has done with it",
        "fwd/sm90/cell_pipeline.cuh",
        {"!is_for_both && lane_index()": "lane_index()"},
    ),
    Bug(
        "early-release",
        "A wide kernel frees a run before the product that reads it has ended",
        "core/sm90_wide/products.cuh",
        {"ptx::wgmma_wait<1>();": ""},
    ),
    Bug(
        "coarse-lse",
        "The backward takes a large LSE as it is given",
        "bwd/ograd_dot_o/large_lse.cuh",
        {"lse = own;": "(void)own;"},
    ),
    Bug(
        "large-shift",
        "The forward leaves a large shift to the fma",
        "core/attention/softmax.cuh",
        {"if (!is_large(shift)) return;": "return;", "if (is_large(shift_[half]))": "if (false)"},
    ),
    Bug(
        "slot-tail",
        "A top-k kernel reads one id past a query's last slot",
        "core/topk/query.cuh",
        {"if (slot >= inputs_.slots) return kNoKey;": "if (slot > inputs_.slots) return kNoKey;"},
    ),
    Bug(
        "slot-id",
        "An id equal to the number of keys is not reported",
        "core/topk/query.cuh",
        {"return id >= keys_;": "return id > keys_;"},
    ),
    Bug(
        "gather-wait",
        "Hopper's top-k loader announces a tile before its copies have ended",
        "core/topk/latent.cuh",
        {"ptx::copy_wait<kRuns - 1 - kRun>();": "ptx::copy_wait<kRuns - kRun>();"},
    ),
    Bug(
        "share-barrier",
        "The top-k backward does not wait for the other consumer's dP",
        "bwd/topk/latent_backward.cu",
        {"ptx::barrier_wait(&shared_.handed_over[first_row() / IG_WARP_ROWS], keys_.parity);": ""},
    ),
    Bug(
        "share-row",
        "A share goes to the row of its id, wherever its sequence starts",
        "bwd/topk/list_shares.cu",
        {" + query.sequence.k.start;": ";"},
    ),
    Bug(
        "share-part",
        "On Hopper, the second part of a share overwrites the first",
        "bwd/topk/latent_backward.cu",
        {"LaneShares<Bf16, ptx::add_bf16s>": "LaneShares<Bf16>"},
    ),
    Bug(
        "gather-id",
        "Gather does not check an id",
        "fwd/gather/gather_kernels.cu",
        {"if (wanted[k] && found)": "if (wanted[k])"},
        target="rows",
    ),
    Bug(
        "scatter-id",
        "Scatter-add lets negative ids through",
        "core/rows/access.cuh",
        {"return is_in_table(problem, id) &&": "return id < problem.table_rows &&"},
        target="rows",
    ),
    Bug(
        "hash-collision",
        "One launch takes two ids with one slot for the same row",
        "bwd/scatter/hashing.cuh",
        {"if (holder == 0 || id_at(holder - 1) == id) return slot;": "return slot + 0 * holder;"},
        target="rows",
    ),
    Bug(
        "bag-offset",
        "A bag may end past the last entry",
        "core/rows/bags.cuh",
        {"bounds[i + 1] <= problem.count": "bounds[i + 1] <= problem.count + 1"},
        target="rows",
    ),
    Bug(
        "bag-edge",
        "A mean counts only the entries of a bag that one block holds",
        "core/rows/bags.cuh",
        {"if (entry.span.end == edge.end) entry.divisor = whole;": "(void)entry, (void)whole;"},
        target="rows",
    ),
]
