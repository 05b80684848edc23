"""One layer in Loihi's arithmetic: in C where there is a compiler, and otherwise in numpy.

A kernel takes uint8 activity `[N, T, H, W, C]`, whose T may be 1 to stand for every step, and
returns spikes in that layout. Its state is int32 `[N, 2, H, W, C]`: Lava's v and r.
"""
