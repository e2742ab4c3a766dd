/* sm_90a instructions. */
