"""Takes a call to a back end: its signature, the caches, and the policy for when compiling pays."""
