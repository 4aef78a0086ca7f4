"""Takes a call to a back end: its signature, the cache, the native entry, and the policy for when compiling pays."""
