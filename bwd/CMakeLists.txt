# Attention
ig_add_hopper_kernels()

# Scatter-add
