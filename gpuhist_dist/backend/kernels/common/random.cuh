// Counter-based randomness: see backend/random_keys.py.
#include "common/common.cuh"

DEVICE u64 derive(u64 key, u64 counter) {
  u64 x = key + (counter + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

// In [0, 1), with 24 random bits.
DEVICE float uniform(u64 key, u64 counter) { return (float)(u32)(derive(key, counter) >> 40) * 0x1p-24f; }
