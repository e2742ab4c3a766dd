# The f64 ground truth.
