// Only CUB's own radix sort uses this.
