#include "tests/llmc/bridge.h"

#include "drivers/llmc/shim.h"

namespace {

floatX *elements(void *data) { return static_cast<floatX *>(data); }

void forward(void *out, float *stats, void *inp, int B, int T, int NH, int C, void *stream) {
  attention_forward_cudnn(elements(out), stats, elements(inp), B, T, NH, C,
                          static_cast<cudaStream_t>(stream));
}

void backward(void *dqkvr, void *dout, void *qkvr, void *o, float *stats, int B, int T, int NH,
              int C, void *stream) {
  attention_backward_cudnn(elements(dqkvr), elements(dout), elements(qkvr), elements(o), stats, B,
                           T, NH, C, static_cast<cudaStream_t>(stream));
}

void encoder_backward(void *dwte, void *dwpe, const void *dout, const int *inp,
                      const int *inputs_cpu, int B, int T, int C, unsigned seed, void *stream) {
  isograd_encoder_backward(elements(dwte), elements(dwpe), nullptr, nullptr, nullptr,
                           static_cast<const floatX *>(dout), inp, inputs_cpu, B, T, C, seed,
                           static_cast<cudaStream_t>(stream));
}

}  // namespace

const igt_shim IGT_SHIM = {create_cudnn, destroy_cudnn, forward, backward, encoder_backward};
