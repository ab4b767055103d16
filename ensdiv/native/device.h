// What differs between a GPU and a CPU in every kernel.
// The other files are compiled unchanged for both.
//
// A kernel writes its first argument and only reads the others. Its threads share nothing but the
// counts that they `add_to`. There is no shared memory or barrier, so a CPU may run them one after
// another. Arithmetic is in integers and float32, and only `fmaf` fuses, so every device gives the
// same bits.
//
// A kernel goes through its threads in one of three ways. On a GPU they are all the same.
//
//   EACH(y, x)                     runs its body for every thread of the grid.
//   EACH_WITH_SIDES(y, x, margin)  also declares `near_side`, which can be false only where x is
//                                  at least `margin` from both sides. A body that skips its border
//                                  checks there becomes vector code on a CPU.
//   EACH_RUN(y, x)                 takes LANES neighbours at once, which EACH_LANE goes through.
//                                  A CPU then keeps a filter's sums in vector registers. Lanes may
//                                  read up to LANES - 1 values past either end of a row.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// The threads of one image.
struct Grid {
    int rows, columns;
};

#define UNROLL _Pragma("unroll")
#define EACH_LANE(lane) UNROLL for (int lane = 0; lane < LANES; ++lane)

#ifdef __CUDACC__

#define KERNEL(name, ...) extern "C" __global__ void name(Grid grid, __VA_ARGS__)
#define DEVICE __device__ __forceinline__
#define SIDE_BY_SIDE UNROLL
constexpr int LANES = 1;

typedef float Floats;  // A value for each lane.
typedef int Ints;

DEVICE u32 place_in_image() { return blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE u64 place_in_batch() { return blockIdx.y; }

#define EACH(y, x) \
    if (const int y = place_in_image() / grid.columns, x = place_in_image() % grid.columns; \
        y < grid.rows)
#define EACH_WITH_SIDES(y, x, margin) EACH(y, x) if (constexpr bool near_side = true)
#define EACH_RUN(y, x) EACH(y, x)

struct alignas(16) Float4 {
    float at[4];

    DEVICE float& operator[](int i) { return at[i]; }
    DEVICE float operator[](int i) const { return at[i]; }
};

DEVICE int leading_zeros(u64 bits) { return __clzll(bits); }
DEVICE int trailing_zeros(u64 bits) { return __ffsll(bits) - 1; }
DEVICE void add_to(int& count, int more) { if (more) atomicAdd(&count, more); }

#else

// A kernel is launched as CUDA's driver does it, with a pointer to each argument.
template <typename... T> void launch(void (*body)(T...), void** arguments) {
    struct InOrder {
        InOrder(void (*body)(T...), T... values) { body(values...); }
    };
    InOrder{body, *(T*)*arguments++...};  // Only braces fix the order of evaluation.
}

#define KERNEL(name, ...) \
    static void name##_body(Grid, __VA_ARGS__); \
    extern "C" void name(void** arguments) { launch(name##_body, arguments); } \
    __attribute__((flatten, noinline)) static void name##_body(Grid grid, __VA_ARGS__)
#define DEVICE __attribute__((always_inline)) inline
#define SIDE_BY_SIDE _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
constexpr int LANES = 32;

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Ints __attribute__((vector_size(4 * LANES), aligned(4)));

DEVICE u64 place_in_batch() { return 0; }  // A core takes one image at a time, to stay in cache.

#define EACH_ROW(y) for (int y = 0; y < grid.rows; ++y)
#define EACH(y, x) EACH_ROW(y) for (int x = 0; x < grid.columns; ++x)
#define EACH_WITH_SIDES(y, x, margin) \
    EACH_ROW(y) UNROLL for (int third = 0; third < 3; ++third) \
        if (const int ends[] = {0, margin, grid.columns - margin, grid.columns}, \
            near_side = third != 1; true) \
            SIDE_BY_SIDE for (int x = ends[third]; x < ends[third + 1]; ++x)
#define EACH_RUN(y, x) EACH_ROW(y) for (int x = 0; x < grid.columns; x += LANES)

typedef float Float4 __attribute__((vector_size(16)));

DEVICE int leading_zeros(u64 bits) { return __builtin_clzll(bits); }
DEVICE int trailing_zeros(u64 bits) { return __builtin_ctzll(bits); }
DEVICE void add_to(int& count, int more) { count += more; }

// What CUDA has built in.
template <typename T> DEVICE T min(T a, T b) { return b < a ? b : a; }
template <typename T> DEVICE T max(T a, T b) { return a < b ? b : a; }
#define abs __builtin_abs
#define floorf __builtin_floorf
#define fmaf __builtin_fmaf
#define rintf __builtin_rintf

#endif

union Word {
    float value;
    u32 bits;
};

DEVICE u32 bits_of(float value) { return Word{value}.bits; }
DEVICE float from_bits(u32 bits) {
    Word word;
    word.bits = bits;
    return word.value;
}
