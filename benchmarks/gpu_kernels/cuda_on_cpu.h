// Enough of CUDA to run TVM's generated kernels on a CPU, with no part of tracer's interpreter.
// Each thread is a coroutine that runs until it has to wait. `backwards` reverses their order, and lets
// asynchronous copies land as late as they may.
#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#define __global__
#define __launch_bounds__(...)
#define __restrict__
#define __shared__ static
#define alignas(n) __attribute__((aligned(n)))
#define VECTORS(T)                                                            \
  struct alignas(8) T##2 { T x, y; };                                         \
  struct alignas(16) T##4 { T x, y, z, w; };                                  \
  inline T##2 make_##T##2(T x, T y) { return {x, y}; }                        \
  inline T##4 make_##T##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float)
VECTORS(int)

template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

struct Index { int x, y, z; };
static Index threadIdx, blockIdx;
static bool backwards;

struct Copy { float *target, *source; };
struct Thread {
  ucontext_t context;
  int barrier = 0;  // The line at which it waits.
  bool is_done = false;
  double offered[2];
  int shuffles = 0;
  std::deque<std::vector<Copy>> groups{1};
};
static std::vector<Thread> threads;
static ucontext_t scheduler;
static int current;

inline void let_others_run() { swapcontext(&threads[current].context, &scheduler); }
#define __syncthreads() (threads[current].barrier = __LINE__, let_others_run())

inline unsigned __activemask() { return ~0u; }
template <class T> T exchange(T value, int source) {
  int turn = threads[current].shuffles++ % 2;
  threads[current].offered[turn] = value;
  let_others_run();
  return source < (int)threads.size() ? threads[source].offered[turn] : value;
}
template <class T> T __shfl_down_sync(unsigned, T value, int by, int width) {
  return exchange(value, current % width + by < width ? current + by : current);
}
template <class T> T __shfl_sync(unsigned, T value, int lane, int width) {
  return exchange(value, current / width * width + lane % width);
}

inline float atomicAdd(float* address, float value) {
  float old = *address;
#ifdef PLAIN_ATOMICS
  if (backwards) let_others_run();
#endif
  *address = old + value;
  return old;
}

inline void copy_async(float* target, int to, float* source, int from) {
  if (backwards) threads[current].groups.back().push_back({target + to, source + from});
  else target[to] = source[from];
}
inline void commit_group() { threads[current].groups.emplace_back(); }
inline void wait_group(size_t allowed) {
  for (auto& groups = threads[current].groups; groups.size() > allowed + 1; groups.pop_front())
    for (Copy copy : groups.front()) *copy.target = *copy.source;
}

static void (*kernel_call)();
inline void start_thread() { kernel_call(), threads[current].is_done = true; }

inline void run_block(Index size) {
  const int count = size.x * size.y * size.z, stack = 1 << 16;
  static char* stacks = (char*)malloc((size_t)count * stack);
  threads.assign(count, Thread());
  for (int at = 0; at < count; at++) {
    getcontext(&threads[at].context);
    threads[at].context.uc_stack = {stacks + (size_t)at * stack, 0, stack};
    threads[at].context.uc_link = &scheduler;
    makecontext(&threads[at].context, start_thread, 0);
  }
  for (int left = count; left;) {
    bool has_moved = false;
    for (int turn = 0; turn < count; turn++) {
      current = backwards ? count - 1 - turn : turn;
      if (threads[current].is_done || threads[current].barrier) continue;
      threadIdx = {current % size.x, current / size.x % size.y, current / size.x / size.y};
      swapcontext(&scheduler, &threads[current].context);
      left -= threads[current].is_done, has_moved = true;
    }
    if (has_moved) continue;
    int line = threads[0].barrier;
    for (Thread& each : threads) {
      if (each.barrier != line) exit(9);
      each.barrier = 0;
    }
  }
}

inline void run_grid(Index grid, Index size) {
  for (int turn = 0, count = grid.x * grid.y * grid.z; turn < count; turn++) {
    int at = backwards ? count - 1 - turn : turn;
    blockIdx = {at % grid.x, at / grid.x % grid.y, at / grid.x / grid.y};
    run_block(size);
  }
}

inline float* read_array(size_t bytes) {
  void* array;
  if (posix_memalign(&array, 64, bytes) || fread(array, 1, bytes, stdin) != bytes) exit(8);
  return (float*)array;
}
