// The ops on rows. rows_ops.py says what their arguments mean, and gives them gradients.
#include <torch/csrc/stable/ops.h>

#include <algorithm>

#include "call.h"

namespace isograd {
namespace {

#define ENTRIES_SCHEMA                                                         \
  "SymInt padding_id, bool mean, Tensor? weights=None, Tensor? offsets=None, " \
  "bool bag_mean=False, bool signed_padding=False"

struct Entries {
  Stack &stack;
  int64_t padding_id = stack.take<int64_t>();
  bool mean = stack.take<bool>();
  Optional weights = stack.take<Optional>(), offsets = stack.take<Optional>();
  bool bag_mean = stack.take<bool>(), signed_padding = stack.take<bool>();
};

// All but the table and the values, of which one is the result.
ig_rows describe(const Call &call, const Tensor &ids, const Entries &entries) {
  return {.size = sizeof(ig_rows),
          .ids = call.input("ids", ids),
          .weights = call.input("weights", entries.weights),
          .has_padding_id = entries.padding_id >= 0 || entries.signed_padding,
          .mean = entries.mean,
          .padding_id = entries.padding_id,
          .bag_mean = entries.bag_mean,
          .offsets = call.input("offsets", entries.offsets)};
}

void gather(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const auto table = stack.take<Tensor>();
  const auto ids = stack.take<Tensor>();
  const Entries entries{stack};
  Call call(table);
  ig_rows rows = describe(call, ids, entries);
  rows.table = call.input("table", table);
  const int64_t count =
      entries.offsets ? std::max<int64_t>(rows.offsets.shape[0] - 1, 0) : rows.ids.shape[0];
  const Tensor result = call.empty({count, rows.table.shape[1]}, table.scalar_type());
  rows.values = call.output("values", result);
  call.watch_faults();
  call.run_with_workspace(ig_gather_workspace, ig_gather, rows);
  call.check_faults(
      Error::kIndex,
      "isograd: an id is outside the embedding's " + std::to_string(rows.table.shape[0]) + " rows" +
          (entries.offsets ? ", or an offset is negative, decreases or passes the last id" : ""));
  values[0] = boxed(result);
}

// A gather has checked these ids.
void gather_backward(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const auto addends = stack.take<Tensor>();
  const auto ids = stack.take<Tensor>();
  const auto count = stack.take<int64_t>();
  const Entries entries{stack};
  Call call(addends);
  ig_rows rows = describe(call, ids, entries);
  rows.values = call.input("values", addends);
  const Tensor table = call.empty({count, rows.values.shape[1]}, addends.scalar_type());
  rows.table = call.output("table", table);
  rows.overwrite = true;
  call.run_with_workspace(ig_scatter_add_workspace, ig_scatter_add, rows);
  values[0] = boxed(table);
}

void gather_dot(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const auto table = stack.take<Tensor>();
  const auto ids = stack.take<Tensor>();
  const auto factors = stack.take<Tensor>();
  const Entries entries{stack};
  Call call(table);
  ig_rows rows = describe(call, ids, entries);
  rows.table = call.input("table", table);
  rows.values = call.input("values", factors);
  const Tensor dots = call.empty({rows.ids.shape[0]}, wide_type(table));
  call.run(ig_gather_dot, rows, call.output("dots", dots));
  values[0] = boxed(dots);
}

template <bool kInPlace>
void scatter_add(StableIValue *values, uint64_t /*arguments*/, uint64_t /*results*/) {
  Stack stack(values);
  const auto given = stack.take<Tensor>();
  const auto ids = stack.take<Tensor>();
  const auto addends = stack.take<Tensor>();
  const auto alpha = stack.take<double>();
  Call call(given);
  const Tensor table = kInPlace ? given : torch::stable::clone(given);
  ig_rows rows{.size = sizeof rows,
               .table = call.output("table", table),
               .ids = call.input("ids", ids),
               .values = call.input("values", addends)};
  Optional factor;
  if (alpha != 1) {
    factor = torch::stable::fill_(call.empty({1}, wide_type(table)), alpha);
    rows.weights = call.input("alpha", factor);
    rows.weights.shape[0] = rows.ids.shape[0];
    rows.weights.strides[0] = 0;
  }
  call.watch_faults();
  call.run_with_workspace(ig_scatter_add_workspace, ig_scatter_add, rows);
  call.check_faults(Error::kIndex, "isograd: an index is negative, or past the end of its axis");
  if (!kInPlace) values[0] = boxed(table);
}

template <class Library>
void add_kernels(Library &library) {
  library.impl("embedding", gather);
  library.impl("embedding_backward", gather_backward);
  library.impl("gather_dot", gather_dot);
  library.impl("scatter_add", scatter_add<false>);
  library.impl("scatter_add_into", scatter_add<true>);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(isograd, library) {
  library.def("embedding(Tensor table, Tensor ids, " ENTRIES_SCHEMA ") -> Tensor");
  library.def("embedding_backward(Tensor values, Tensor ids, SymInt rows, " ENTRIES_SCHEMA
              ") -> Tensor");
  library.def("gather_dot(Tensor table, Tensor ids, Tensor values, " ENTRIES_SCHEMA ") -> Tensor");
  library.def("scatter_add(Tensor table, Tensor ids, Tensor values, float alpha) -> Tensor");
  library.def("scatter_add_into(Tensor(a!) table, Tensor ids, Tensor values, float alpha) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(isograd, CPU, library) { add_kernels(library); }
STABLE_TORCH_LIBRARY_IMPL(isograd, CUDA, library) { add_kernels(library); }

}  // namespace isograd
