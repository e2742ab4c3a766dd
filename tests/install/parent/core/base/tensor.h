#error "isograd included its parent project's core/base/tensor.h"
