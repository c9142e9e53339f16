// The recorder of tiletools.timeline. event_buffer.py reads what it writes.
//
// The buffer is an array of 16-byte records. Records 0 and 1 describe the launch. Then each warp has a
// segment of its own: three records about the warp, then its events. No two warps write to one place, so
// there is nothing to clear between launches, and the buffer always holds the last one.
//
// Each T.Kernel of a PrimFunc brings this text, and they all land in one file.
#ifndef TILETOOLS_RECORDER
#define TILETOOLS_RECORDER
namespace tiletools {

constexpr unsigned kLaunchRecords = 2, kWarpRecords = 3, kLeastSegment = 16;

__device__ __forceinline__ unsigned long long cycles() {
  unsigned long long now;  // the 64-bit read is the quicker one
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(now));
  return now;
}

// Both timers at once: the SM's cycle counter is fine but its own, the global timer is coarse but shared.
__device__ __forceinline__ uint4 both_timers() {
  unsigned long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  unsigned long long now = cycles();
  return make_uint4(now, now >> 32, ns, ns >> 32);
}

__device__ __forceinline__ unsigned lane() {
  unsigned id;
  asm("mov.u32 %0, %%laneid;" : "=r"(id));
  return id;
}

__device__ __forceinline__ unsigned bits(int value) { return value; }
__device__ __forceinline__ unsigned bits(unsigned value) { return value; }
__device__ __forceinline__ unsigned bits(float value) { return __float_as_uint(value); }

// kRecords is the size of the buffer at kAddress, and kWanted the longest segment that a warp can use.
// With kDivergent, the second half of a segment is for events that lane 0 does not reach.
template <unsigned long long kAddress, unsigned kRecords, unsigned kWanted, bool kDivergent>
struct Recorder {
  unsigned next, limit;  // limit is 0 in every lane but the first
  unsigned held[2];

  static __device__ __forceinline__ uint4 *buffer() { return reinterpret_cast<uint4 *>(kAddress); }
  static __device__ __forceinline__ unsigned warps() { return (blockDim.x * blockDim.y * blockDim.z + 31) / 32; }

  static __device__ __forceinline__ unsigned segment() {
    if (kWanted <= kLeastSegment) return kWanted;
    unsigned long long all = 1ull * gridDim.x * gridDim.y * gridDim.z * warps();
    if (all * kWanted <= kRecords - kLaunchRecords) return kWanted;
    return all > kRecords ? kLeastSegment : max((kRecords - kLaunchRecords) / unsigned(all), kLeastSegment);
  }

  static __device__ __forceinline__ unsigned room() { return (segment() - kWarpRecords) / (kDivergent ? 2 : 1); }

  // Where this warp's segment starts, or 0 if the buffer ends before it does.
  static __device__ __forceinline__ unsigned start() {
    unsigned long long block = (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned warp = ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) / 32;
    unsigned long long first = kLaunchRecords + (block * warps() + warp) * segment();
    return kAddress && first + segment() <= kRecords ? first : 0;
  }

  __device__ __forceinline__ Recorder() {
    uint4 now = both_timers();
    unsigned first = start();
    next = first + kWarpRecords;
    limit = first && lane() == 0 ? next + room() : 0;
    if (limit) {
      buffer()[first] = now;
      if (kDivergent) buffer()[first + 2].z = 0;
      if (first == kLaunchRecords) {
        buffer()[0] = make_uint4(gridDim.x, gridDim.y, gridDim.z, warps());
        buffer()[1] = make_uint4(segment(), room(), 0, 0);
      }
    }
    if (kDivergent) __syncwarp();
  }

  __device__ __forceinline__ ~Recorder() {
    if (!limit) return;
    unsigned first = limit - room() - kWarpRecords, sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    buffer()[first + 1] = both_timers();
    *reinterpret_cast<uint2 *>(buffer() + first + 2) = make_uint2(next - first - kWarpRecords, sm);
  }

  // Predicated, not branched round: a branch between wgmma and its wait makes ptxas serialise them.
  // `next` goes on counting in a full segment, so the reader knows how much was lost.
  __device__ __forceinline__ void store(unsigned id, unsigned a, unsigned b, unsigned c) {
    asm volatile("{ .reg .pred p; setp.lt.u32 p, %0, %1; @p st.global.cs.v4.u32 [%2], {%3, %4, %5, %6}; }"
                 :: "r"(next), "r"(limit), "l"(buffer() + next), "r"(id), "r"(a), "r"(b), "r"(c));
    ++next;
  }

  // For code that only some lanes reach: the first of them records.
  __device__ __forceinline__ void store_divergent(unsigned id, unsigned now, unsigned payload) {
    unsigned active = __activemask();
    if (active & 1) return store(id, now, payload, 0);
    if (lane() != __ffs(active) - 1) return;
    if (unsigned first = start()) {
      unsigned slot = atomicAdd(&buffer()[first + 2].z, 1);
      if (slot < room()) buffer()[first + kWarpRecords + room() + slot] = make_uint4(id, now, payload, 0);
    }
  }
};

}  // namespace tiletools

#define TT_START(address, records, wanted, divergent) tiletools::Recorder<address, records, wanted, divergent> tt_recorder
#define TT_NOW unsigned(tiletools::cycles())
// Up to three readings share a record: the first two wait in registers, and cost one instruction each.
#define TT_HOLD(slot) tt_recorder.held[slot] = TT_NOW
#define TT_STORE_1(id, payload) tt_recorder.store(id, TT_NOW, tiletools::bits(payload), 0)
#define TT_STORE_2(id) tt_recorder.store(id, tt_recorder.held[0], TT_NOW, 0)
#define TT_STORE_3(id) tt_recorder.store(id, tt_recorder.held[0], tt_recorder.held[1], TT_NOW)
#define TT_STORE_DIVERGENT(id, payload) tt_recorder.store_divergent(id, TT_NOW, tiletools::bits(payload))
#endif
