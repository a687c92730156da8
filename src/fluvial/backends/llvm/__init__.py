"""Machine code for the CPU: rendering, compiling, caching, and the runtime that launches it."""
