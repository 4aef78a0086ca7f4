"""What a call has to compute, as plain data, and the builder that writes it. Nothing here needs LLVM."""
