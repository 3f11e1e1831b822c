"""`mma` on Dask arrays: checking the call, cutting it into blocks, and the workers' tasks."""
