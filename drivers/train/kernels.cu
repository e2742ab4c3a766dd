/* The trainer's small kernels; ops.h says what each computes.
 * Tiles: a thread moves 8 neighbouring elements in 16-byte accesses, and computes in f32. A kernel
 *        that sums along rows gives each row to one warp.
 * Order: a lane adds its elements in ascending order, then lanes fold by xor 16, 8, 4, 2, 1. */
#include <cuda_bf16.h>

#include "kernels.h"

namespace {

using bf16 = __nv_bfloat16;

constexpr int kPack = 8;
constexpr int kWarp = 32;
constexpr int kWarpStride = kWarp * kPack;
constexpr int kThreads = 256;
constexpr int kSumBlocks = 1024;
constexpr unsigned kAllLanes = 0xffffffffU;

struct Pack {
  float at[kPack];
};

__device__ Pack load(const float *from) {
  const float4 low = reinterpret_cast<const float4 *>(from)[0];
  const float4 high = reinterpret_cast<const float4 *>(from)[1];
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

__device__ void store(float *to, const Pack &x) {
  reinterpret_cast<float4 *>(to)[0] = make_float4(x.at[0], x.at[1], x.at[2], x.at[3]);
  reinterpret_cast<float4 *>(to)[1] = make_float4(x.at[4], x.at[5], x.at[6], x.at[7]);
}

__device__ Pack load(const bf16 *from) {
  const uint4 bits = *reinterpret_cast<const uint4 *>(from);
  const unsigned pairs[] = {bits.x, bits.y, bits.z, bits.w};
  Pack x;
  for (int i = 0; i < kPack; i += 2) {
    x.at[i] = __uint_as_float(pairs[i / 2] << 16);
    x.at[i + 1] = __uint_as_float(pairs[i / 2] & 0xffff0000U);
  }
  return x;
}

__device__ unsigned round_pair(float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | static_cast<unsigned>(pair.y) << 16;
}

__device__ void store(bf16 *to, const Pack &x) {
  *reinterpret_cast<uint4 *>(to) =
      make_uint4(round_pair(x.at[0], x.at[1]), round_pair(x.at[2], x.at[3]),
                 round_pair(x.at[4], x.at[5]), round_pair(x.at[6], x.at[7]));
}

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ int lane() { return static_cast<int>(threadIdx.x) % kWarp; }

struct Span {
  int64_t begin, end;
};

/* From this lane's first element in a row to the row's end. */
__device__ Span lane_span(int64_t row, int64_t width) {
  return {row * width + int64_t{lane()} * kPack, (row + 1) * width};
}

__device__ float warp_sum(float value) {
  for (int mask = kWarp / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(kAllLanes, value, mask);
  return value;
}

__global__ void to_narrow_kernel(bf16 *narrow, const float *wide, int64_t count) {
  const int64_t at = thread_index() * kPack;
  if (at < count) store(narrow + at, load(wide + at));
}

__global__ void rotate_kernel(train_rotation r) {
  const int64_t row = thread_index() / kWarp;
  if (row >= r.rows) return;
  const int head_dim = static_cast<int>(r.head_dim);
  const int64_t position = r.positions != nullptr ? r.positions[row] : row % r.length;
  const float *angles = static_cast<const float *>(r.angles) + position * head_dim;
  bf16 *values = static_cast<bf16 *>(r.x) + row * r.stride;
  for (int column = lane() * kPack; column < r.heads * head_dim; column += kWarpStride) {
    const Pack angle = load(angles + column % head_dim);
    const Pack x = load(values + column);
    Pack turned;
    for (int i = 0; i < kPack; i += 2) {
      const float sine = r.inverse ? -angle.at[i + 1] : angle.at[i + 1];
      turned.at[i] = x.at[i] * angle.at[i] - x.at[i + 1] * sine;
      turned.at[i + 1] = x.at[i] * sine + x.at[i + 1] * angle.at[i];
    }
    store(values + column, turned);
  }
}

/* Both norm kernels read a row twice. The second read comes from the cache. */
__global__ void add_norm_kernel(bf16 *__restrict__ normed, float *__restrict__ scales,
                                float *__restrict__ residual, const bf16 *__restrict__ branch,
                                int64_t rows, int64_t width) {
  const int64_t row = thread_index() / kWarp;
  if (row >= rows) return;
  const auto [begin, end] = lane_span(row, width);
  float squares = 0;
  for (int64_t at = begin; at < end; at += kWarpStride) {
    Pack x = load(residual + at);
    if (branch != nullptr) {
      const Pack added = load(branch + at);
      for (int i = 0; i < kPack; i++) x.at[i] += added.at[i];
      store(residual + at, x);
    }
    for (const float value : x.at) squares += value * value;
  }
  const float scale =
      rsqrtf(warp_sum(squares) / static_cast<float>(width) + float{TRAIN_NORM_EPSILON});
  if (lane() == 0) scales[row] = scale;
  for (int64_t at = begin; at < end; at += kWarpStride) {
    Pack x = load(residual + at);
    for (float &value : x.at) value *= scale;
    store(normed + at, x);
  }
}

__global__ void add_norm_backward_kernel(float *__restrict__ d_residual,
                                         bf16 *__restrict__ d_branch,
                                         const bf16 *__restrict__ d_normed,
                                         const bf16 *__restrict__ normed,
                                         const float *__restrict__ scales, int64_t rows,
                                         int64_t width, bool first) {
  const int64_t row = thread_index() / kWarp;
  if (row >= rows) return;
  const auto [begin, end] = lane_span(row, width);
  float along = 0;
  for (int64_t at = begin; at < end; at += kWarpStride) {
    const Pack y = load(normed + at);
    const Pack dy = load(d_normed + at);
    for (int i = 0; i < kPack; i++) along += dy.at[i] * y.at[i];
  }
  along = warp_sum(along) / static_cast<float>(width);
  const float scale = scales[row];
  for (int64_t at = begin; at < end; at += kWarpStride) {
    const Pack y = load(normed + at);
    const Pack dy = load(d_normed + at);
    Pack dx = first ? Pack{} : load(d_residual + at);
    for (int i = 0; i < kPack; i++) dx.at[i] += scale * (dy.at[i] - y.at[i] * along);
    store(d_residual + at, dx);
    store(d_branch + at, dx);
  }
}

constexpr float kGeluLinear = TRAIN_GELU_LINEAR;
constexpr float kGeluCubic = TRAIN_GELU_CUBIC;

/* The fast division gives 0 for a huge or infinite divisor, which is the limit we want. */
__device__ float gelu_gate(float x) {
  return __fdividef(1, 1 + __expf(-x * (kGeluLinear + kGeluCubic * x * x)));
}

__global__ void gelu_kernel(bf16 *out, const bf16 *in, int64_t count) {
  const int64_t at = thread_index() * kPack;
  if (at >= count) return;
  Pack x = load(in + at);
  for (float &value : x.at) value *= gelu_gate(value);
  store(out + at, x);
}

__global__ void gelu_backward_kernel(bf16 *gradient, const bf16 *in, int64_t count) {
  const int64_t at = thread_index() * kPack;
  if (at >= count) return;
  const Pack inputs = load(in + at);
  Pack dy = load(gradient + at);
  for (int i = 0; i < kPack; i++) {
    const float x = inputs.at[i];
    const float gate = gelu_gate(x);
    dy.at[i] *= gate + x * gate * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * x * x);
  }
  store(gradient + at, dy);
}

__global__ void cross_entropy_kernel(float *losses, bf16 *d_logits, const float *logits,
                                     const int32_t *targets, int64_t rows, int64_t all_rows) {
  static_assert(TRAIN_VOCABULARY == kWarpStride, "a warp holds exactly one row");
  const int64_t row = thread_index() / kWarp;
  if (row >= rows) return;
  Pack x = load(logits + thread_index() * kPack);
  float top = x.at[0];
  for (const float value : x.at) top = fmaxf(top, value);
  for (int mask = kWarp / 2; mask > 0; mask /= 2) {
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, mask));
  }
  float total = 0;
  for (float &value : x.at) {
    value = expf(value - top);
    total += value;
  }
  total = warp_sum(total);
  const int target = targets[row];
  if (lane() == 0) losses[row] = logf(total) + (top - logits[row * TRAIN_VOCABULARY + target]);
  for (int i = 0; i < kPack; i++) {
    const float wanted = lane() * kPack + i == target ? 1 : 0;
    x.at[i] = (x.at[i] / total - wanted) / static_cast<float>(all_rows);
  }
  store(d_logits + thread_index() * kPack, x);
}

__global__ void add_kernel(float *sums, const float *values, int64_t count) {
  const int64_t at = thread_index() * kPack;
  if (at >= count) return;
  const Pack added = load(values + at);
  Pack x = load(sums + at);
  for (int i = 0; i < kPack; i++) x.at[i] += added.at[i];
  store(sums + at, x);
}

__device__ __align__(16) float partial_sums[kSumBlocks];

/* Sums this block's share of the values; thread 0 gets the result. */
__device__ float block_sum(const float *values, int64_t count, bool squares) {
  __shared__ float warp_totals[kThreads / kWarp];
  const int64_t whole = count - count % kPack;
  float total = 0;
  for (int64_t at = thread_index() * kPack; at < whole;
       at += int64_t{gridDim.x} * kThreads * kPack) {
    const Pack x = load(values + at);
    for (const float value : x.at) total += squares ? value * value : value;
  }
  const int64_t rest = whole + thread_index();
  if (rest < count) total += squares ? values[rest] * values[rest] : values[rest];
  total = warp_sum(total);
  if (lane() == 0) warp_totals[threadIdx.x / kWarp] = total;
  __syncthreads();
  return warp_sum(threadIdx.x < kThreads / kWarp ? warp_totals[threadIdx.x] : 0);
}

__global__ void partial_sum_kernel(const float *values, int64_t count, bool squares) {
  const float total = block_sum(values, count, squares);
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = total;
}

__global__ void final_sum_kernel(float *out) {
  const float total = block_sum(partial_sums, kSumBlocks, false);
  if (threadIdx.x == 0) *out = total;
}

__global__ void adamw_kernel(train_adamw u) {
  const int64_t at = thread_index() * kPack;
  if (at >= u.count) return;
  const auto f32 = [](double value) { return static_cast<float>(value); };
  const float norm = sqrtf(*static_cast<const float *>(u.squared_norm));
  const float clip = norm > f32(u.max_norm) ? f32(u.max_norm) / norm : 1;
  const Pack gradients = load(static_cast<const float *>(u.gradients) + at);
  Pack master = load(static_cast<float *>(u.master) + at);
  Pack mean = load(static_cast<float *>(u.mean) + at);
  Pack variance = load(static_cast<float *>(u.variance) + at);
  for (int i = 0; i < kPack; i++) {
    const float gradient = gradients.at[i] * clip;
    mean.at[i] = f32(u.beta1) * mean.at[i] + f32(1 - u.beta1) * gradient;
    variance.at[i] = f32(u.beta2) * variance.at[i] + f32(1 - u.beta2) * gradient * gradient;
    const float spread = sqrtf(variance.at[i] * f32(u.variance_correction)) + f32(u.epsilon);
    const float step = mean.at[i] * f32(u.mean_correction) / spread;
    master.at[i] -= f32(u.rate) * (step + f32(u.decay) * master.at[i]);
  }
  store(static_cast<float *>(u.master) + at, master);
  store(static_cast<float *>(u.mean) + at, mean);
  store(static_cast<float *>(u.variance) + at, variance);
  store(static_cast<bf16 *>(u.weights) + at, master);
}

/* The casts give the table's untyped buffers the types of the kernel's parameters. */
template <typename... Parameters, typename... Arguments>
void launch(const char *name, void (*kernel)(Parameters...), int64_t threads,
            Arguments... arguments) {
  const auto blocks = static_cast<unsigned>((threads + kThreads - 1) / kThreads);
  kernel<<<blocks, kThreads>>>(static_cast<Parameters>(arguments)...);
  train_check_cuda(cudaGetLastError(), name);
}

}  // namespace

void train_set_kernels(train_ops *ops) {
  ops->to_narrow = [](void *narrow, const void *wide, int64_t count) {
    launch("to_narrow", to_narrow_kernel, count / kPack, narrow, wide, count);
  };
  ops->rotate = [](const train_rotation *rotation) {
    launch("rotate", rotate_kernel, rotation->rows * kWarp, *rotation);
  };
  ops->add_norm = [](void *normed, void *scales, void *residual, const void *branch, int64_t rows,
                     int64_t width) {
    launch("add_norm", add_norm_kernel, rows * kWarp, normed, scales, residual, branch, rows,
           width);
  };
  ops->add_norm_backward = [](void *d_residual, void *d_branch, const void *d_normed,
                              const void *normed, const void *scales, int64_t rows, int64_t width,
                              bool first) {
    launch("add_norm_backward", add_norm_backward_kernel, rows * kWarp, d_residual, d_branch,
           d_normed, normed, scales, rows, width, first);
  };
  ops->gelu = [](void *out, const void *in, int64_t count) {
    launch("gelu", gelu_kernel, count / kPack, out, in, count);
  };
  ops->gelu_backward = [](void *gradient, const void *in, int64_t count) {
    launch("gelu_backward", gelu_backward_kernel, count / kPack, gradient, in, count);
  };
  ops->cross_entropy = [](void *losses, void *d_logits, const void *logits, const int32_t *targets,
                          int64_t rows, int64_t all_rows) {
    launch("cross_entropy", cross_entropy_kernel, rows * kWarp, losses, d_logits, logits, targets,
           rows, all_rows);
  };
  ops->add = [](void *sums, const void *values, int64_t count) {
    launch("add", add_kernel, count / kPack, sums, values, count);
  };
  ops->sum = [](void *out, const void *values, int64_t count, bool squares) {
    launch("sum", partial_sum_kernel, int64_t{kSumBlocks} * kThreads, values, count, squares);
    launch("sum", final_sum_kernel, kThreads, out);
  };
  ops->adamw = [](const train_adamw *update) {
    launch("adamw", adamw_kernel, update->count / kPack, *update);
  };
}
