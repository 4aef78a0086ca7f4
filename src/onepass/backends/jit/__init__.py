"""The default back end: `planning` cuts a Problem into tiles, and `kernels` generates the code for them."""
