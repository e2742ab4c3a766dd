#error "isograd included its parent project's core/tensor.h"
