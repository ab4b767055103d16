// Pixels, and the planes that hold them. Values are levels from 0 to 255 throughout.

template <typename T> DEVICE T clamp(T value, T low, T high) { return min(max(value, low), high); }

// Clip and round down, as the original does. A flat area often comes out as a whole number, give
// or take float32's error, and the nudge keeps it from falling to the level below.
DEVICE u8 truncated(float level) { return int(clamp(level + 0x1p-10f, 0.f, 255.f)); }

// From `start` towards `end`, measured from whichever is nearer, so that both are met exactly.
DEVICE float mixed(float start, float end, float weight) {
    return weight < 0.5f ? fmaf(weight, end - start, start) : fmaf(weight - 1, end - start, end);
}

// Two ways to fold any index into [0, size): d c b | a b c d, and c b a | a b c d.
DEVICE int mirrored(int index, int size) {
    if (index >= 0 && index < size) return index;
    const int folded = abs(index) % (2 * size - 2);
    return min(folded, 2 * size - 2 - folded);
}

DEVICE int mirrored_with_edge(int index, int size) {
    if (index >= 0 && index < size) return index;
    const int folded = max(index, -1 - index) % (2 * size);
    return min(folded, 2 * size - 1 - folded);
}

#define EACH_CHANNEL(c) UNROLL for (int c = 0; c < 3; ++c)

struct Rgb {
    u8 level[3];

    DEVICE u8& operator[](int c) { return level[c]; }
    DEVICE u8 operator[](int c) const { return level[c]; }
    // Level by level, as a copy of three bytes would keep a CPU from using vectors.
    DEVICE void operator=(const Rgb& other) { EACH_CHANNEL(c) level[c] = other[c]; }
};

// Red, green and blue as floats. With a fourth, one instruction loads a pixel.
typedef Float4 Color;

#define EACH_PART(c) UNROLL for (int c = 0; c < 4; ++c)

DEVICE Color as_color(Rgb p) { return Color{float(p[0]), float(p[1]), float(p[2]), 0}; }
DEVICE Rgb truncated(Color p) { return {truncated(p[0]), truncated(p[1]), truncated(p[2])}; }

// This thread's image in a batch of two-dimensional arrays. One buffer can be read as pixels,
// Plane<Rgb>, or as three times as many columns of levels, Plane<u8>.
template <typename T> struct Plane {
    T* batch;
    int height, row_bytes;

    DEVICE int width() const { return row_bytes / int(sizeof(T)); }
    DEVICE int size() const { return height * width(); }
    DEVICE T* start() const { return batch + place_in_batch() * size(); }
    DEVICE T& operator[](int index) const { return start()[index]; }
    DEVICE T& operator()(int y, int x) const { return start()[y * width() + x]; }
    DEVICE bool holds(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width(); }

    // Past the border, the nearest pixel.
    DEVICE T& nearest(int y, int x, bool near_side) const {
        return (*this)(clamp(y, 0, height - 1), near_side ? clamp(x, 0, width() - 1) : x);
    }
};

// End a run: set `out(y, x + lane)` to `value(lane)`, for the lanes that are in the grid.
template <typename T, typename Value>
DEVICE void store(Grid grid, Plane<T> out, int y, int x, Value value) {
    T run[LANES], *target = &out(y, x);
    EACH_LANE(lane) run[lane] = value(lane);
    if (x + LANES <= grid.columns)
        EACH_LANE(lane) target[lane] = run[lane];
    else
        for (int lane = 0; x + lane < grid.columns; ++lane) target[lane] = run[lane];
}

// A filter would load each value and weight once for every output that needs it. So a GPU's thread
// keeps a tile of outputs in its registers, and loads up to 16 bytes at once. A CPU's vectors do
// that already, and its tile is a run or a pixel wide. The grid counts a GPU's tiles.
//
//   EACH_TILE(y, x, Tile, out)      runs its body for the upper left corner of each tile of `out`.
//   aligned_run<n>(start)           n values of a row that is cut into such runs from its start.
//   run_of_levels<n>(start)         n levels from anywhere. It reads up to 15 bytes around them.
//   store_run<n>(out, y, x, value)  is `store` for a row of a tile.

#define EACH_OF(i, count) UNROLL for (int i = 0; i < (count); ++i)

#ifdef __CUDACC__

template <int rows, int columns, int rows_on_cpu = 1> struct Tile {
    static constexpr int ROWS = rows, COLUMNS = columns;
};

#define EACH_TILE(y, x, Tile, out) \
    EACH(down, across) if (const int y = down * Tile::ROWS, x = across * Tile::COLUMNS; true)

DEVICE constexpr int alignment_for(int bytes) { return bytes % 16 ? bytes & -bytes : 16; }

template <typename T, int n> struct alignas(alignment_for(n * sizeof(T))) Run {
    T at[n];

    DEVICE T operator[](int i) const { return at[i]; }
};

template <int n, typename T> DEVICE Run<T, n> aligned_run(const T* start) {
    return *(const Run<T, n>*)start;
}

template <int n> struct Levels {
    u64 words[(n + 7) / 8];

    DEVICE u8 operator[](int i) const { return words[i / 8] >> i % 8 * 8; }
};

template <int n> DEVICE Levels<n> run_of_levels(const u8* start) {
    const int early = u64(start) % 8;
    const u64* words = (const u64*)(start - early);
    Levels<n> run;
    EACH_OF(i, (n + 7) / 8) {
        run.words[i] = words[i] >> 8 * early | words[i + 1] << 1 << (63 - 8 * early);
    }
    return run;
}

template <int n, typename T, typename Value>
DEVICE void store_run(Plane<T> out, int y, int x, Value value) {
    Run<T, n> run;
    EACH_OF(i, n) run.at[i] = value(i);
    T* target = &out(y, x);
    if (x + n <= out.width() && u64(target) % alignof(Run<T, n>) == 0)
        *(Run<T, n>*)target = run;
    else
        EACH_OF(i, n) if (x + i < out.width()) target[i] = run[i];
}

#else

template <int, int columns, int rows = 1> struct Tile {
    static constexpr int ROWS = rows, COLUMNS = columns == 1 ? 1 : LANES;
};

#define EACH_TILE(y, x, Tile, out) \
    for (int y = 0; y < out.height; y += Tile::ROWS) \
        for (int x = 0; x < out.width(); x += Tile::COLUMNS)

template <int, typename T> DEVICE const T* aligned_run(const T* start) { return start; }
template <int> DEVICE const u8* run_of_levels(const u8* start) { return start; }

template <int, typename T, typename Value>
DEVICE void store_run(Plane<T> out, int y, int x, Value value) {
    store(Grid{out.height, out.width()}, out, y, x, value);
}

#endif

// The tile of the kernels that read runs of levels.
typedef Tile<1, 16> Strip;
