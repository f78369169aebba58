"""Counter-based randomness: see backend/random_keys.py."""

from gpuhist_dist.backend.runtime.cpu.jit import f32, i64, jit, u64


@jit
def derive(key: int, counter: int) -> int:
    x = u64(key) + (u64(counter) + u64(1)) * u64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> u64(27))) * u64(0x94D049BB133111EB)
    return i64(x ^ (x >> u64(31)))


@jit
def uniform(key: int, counter: int) -> float:
    """In [0, 1), with 24 random bits."""
    return f32((derive(key, counter) >> 40) & 0xFFFFFF) * f32(2.0**-24)
