"""A call for each field of ig_attention, through the C interface and as a formula."""
