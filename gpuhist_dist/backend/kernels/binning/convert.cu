// Casts and recodes chunks of columns to float32, from the bytes that convert_cuda.py has staged.
#include "common/lookup.cuh"

// `type` is a position in the launcher's TYPES.
template <class T>
DEVICE T read_as(const u8* values, i64 type, i64 i) {
  switch (type) {
    case 0: return (T)((const float*)values)[i];
    case 1: return (T)((const double*)values)[i];
    case 2: return (T)((const signed char*)values)[i];
    case 3: return (T)((const short*)values)[i];
    case 4: return (T)((const int*)values)[i];
    case 5: return (T)((const i64*)values)[i];
    case 6: return (T)values[i];
    case 7: return (T)((const u16*)values)[i];
    case 8: return (T)((const u32*)values)[i];
    default: return (T)((const u64*)values)[i];
  }
}

DEVICE float convert_cell(const u8* staged, const StagedChunk& chunk, i64 i, float missing) {
  i64 bit = chunk.first_bit + i;
  if (chunk.validity && !(staged[chunk.validity + bit / 8] >> bit % 8 & 1)) return not_a_number();
  if (chunk.table) {
    i64 index = read_as<i64>(staged + chunk.values, chunk.type, i);
    return index < 0 ? not_a_number() : ((const float*)(staged + chunk.table))[index];
  }
  float value = read_as<float>(staged + chunk.values, chunk.type, i);
  return value == missing ? not_a_number() : value;
}

// `staged` begins with a record for each chunk, through which blockIdx.y steps.
KERNEL(256) convert_chunks(const u8* staged, i64 n_chunks, float missing, float* cells) {
  for (i64 number = blockIdx.y; number < n_chunks; number += gridDim.y) {
    const StagedChunk chunk = ((const StagedChunk*)staged)[number];
    FOR_EACH(i, chunk.count) cells[chunk.first_cell + i] = convert_cell(staged, chunk, i, missing);
  }
}
