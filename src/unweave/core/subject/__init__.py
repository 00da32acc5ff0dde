"""Any causal language model, frozen: loading, probing, its blocks, its head and generation."""
