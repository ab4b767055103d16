// Filters and reductions that several corruptions share.

// A filter along one axis takes its outputs in groups of GROUP, and a row of `weights` has a weight
// for every output. Row n is for the nth source that the output's group reaches. The border is
// folded into the weights. Every device adds an output's sources in their order, and one that is
// out of its reach has the weight 0, so the sums agree.
constexpr int GROUP = 8;

struct Filter {
    const float* weights;
    int reach, size;

    DEVICE int first_source(int output) const { return max(output / GROUP * GROUP - reach, 0); }
    DEVICE const float* weight(int output, int source) const {
        const int row = (size + GROUP - 1) / GROUP * GROUP;
        return &weights[(source - first_source(output)) * row + output];
    }
};

// The rows of `out` are padded to whole groups of pixels.
#ifdef __CUDACC__

template <int channels, typename T>
DEVICE void along_rows(Grid grid, Plane<float> out, Plane<const T> in, const float* weights,
                       const float*, int reach) {
    typedef Tile<GROUP / channels, GROUP> Pixels;
    const Filter filter = {weights, reach, in.width() / channels};
    EACH_TILE(y, x, Pixels, out) {
        float sum[Pixels::ROWS][GROUP * channels] = {};
        for (int j = filter.first_source(x); j < min(x + GROUP + reach, filter.size); ++j) {
            const auto weight = aligned_run<GROUP>(filter.weight(x, j));
            EACH_OF(row, Pixels::ROWS) {
                const int source_row = min(y + row, in.height - 1);
                const auto pixel = aligned_run<channels>(&in(source_row, j * channels));
                EACH_OF(i, GROUP * channels) {
                    sum[row][i] = fmaf(weight[i / channels], pixel[i % channels], sum[row][i]);
                }
            }
        }
        EACH_OF(row, Pixels::ROWS) if (y + row < out.height) {
            const auto value = [&](int i) { return sum[row][i]; };
            store_run<GROUP * channels>(out, y + row, x * channels, value);
        }
    }
}

#else

// A CPU's lanes lie along the row, so each needs its own source. `by_offset` has the same weights,
// at `(reach + k) * columns + i` for what lies k pixels after value i.
template <int channels, typename T>
DEVICE void along_rows(Grid, Plane<float> out, Plane<const T> in, const float*,
                       const float* by_offset, int reach) {
    const Grid grid = {in.height, in.width()};
    EACH_RUN(y, x) {
        const int first = -min(reach, (x + LANES - 1) / channels);
        const int last = min(reach, (grid.columns - 1 - x) / channels);
        float sum[LANES] = {};
        for (int k = first; k <= last; ++k) {
            const float* weight = &by_offset[(reach + k) * grid.columns + x];
            const T* value = &in(y, x + k * channels);
            EACH_LANE(lane) sum[lane] = fmaf(weight[lane], float(value[lane]), sum[lane]);
        }
        store(grid, out, y, x, [&](int lane) { return sum[lane]; });
    }
}

#endif

template <typename T, typename Finish>
DEVICE void down_columns(Grid grid, Plane<T> out, Plane<const float> in, const float* weights,
                         int reach, Finish finish) {
    typedef Tile<GROUP, GROUP, 2> Square;
    const Filter filter = {weights, reach, in.height};
    EACH_TILE(y, x, Square, out) {
        float sum[Square::ROWS][Square::COLUMNS] = {};
        for (int j = max(y - reach, 0); j < min(y + Square::ROWS + reach, in.height); ++j) {
            const auto weight = aligned_run<Square::ROWS>(filter.weight(y, j));
            const auto value = aligned_run<Square::COLUMNS>(&in(j, x));
            EACH_OF(row, Square::ROWS) EACH_OF(i, Square::COLUMNS) {
                sum[row][i] = fmaf(weight[row], value[i], sum[row][i]);
            }
        }
        EACH_OF(row, Square::ROWS) if (y + row < out.height) {
            store_run<Square::COLUMNS>(out, y + row, x, [&](int i) { return finish(sum[row][i]); });
        }
    }
}

KERNEL(filter_rows_of_levels, Plane<float> out, Plane<const u8> in, const float* weights,
       const float* by_offset, int reach, int channels) {
    if (channels == 3) along_rows<3>(grid, out, in, weights, by_offset, reach);
    else along_rows<1>(grid, out, in, weights, by_offset, reach);
}

KERNEL(filter_rows, Plane<float> out, Plane<const float> in, const float* weights,
       const float* by_offset, int reach, int channels) {
    if (channels == 2) along_rows<2>(grid, out, in, weights, by_offset, reach);
    else along_rows<1>(grid, out, in, weights, by_offset, reach);
}

KERNEL(filter_columns_to_levels, Plane<u8> out, Plane<const float> in, const float* weights,
       int reach) {
    down_columns(grid, out, in, weights, reach, [](float sum) { return truncated(sum); });
}

KERNEL(filter_columns, Plane<float> out, Plane<const float> in, const float* weights, int reach) {
    down_columns(grid, out, in, weights, reach, [](float sum) { return sum; });
}

// Where a row or a column of an enlargement comes from: between two of the source's.
struct alignas(16) Between {
    int before, after;
    float before_weight, after_weight;

    DEVICE float operator()(float a, float b) const {
        return fmaf(after_weight, b, before_weight * a);
    }
};

struct alignas(2) Step {
    signed char dy, dx;
};

// ImageMagick's motion blur: half a Gaussian along a ray. `rays` has a row of `taps` steps for
// each level of draw number `draw`, and `padded` has a margin of `taps` pixels.
KERNEL(streak, Plane<u8> out, Plane<const u8> padded, Seed seed, int draw, const Step* rays,
       const float* weights, int taps, int channels) {
    const Step* ray = &rays[Draws(seed).level(draw) * taps];
    EACH_TILE(y, x, Strip, out) {
        float sum[Strip::COLUMNS] = {};
        for (int k = 0; k < taps; ++k) {
            const Step step = ray[k];
            const u8* start = &padded(y + taps + step.dy, x + (taps + step.dx) * channels);
            const auto value = run_of_levels<Strip::COLUMNS>(start);
            EACH_OF(i, Strip::COLUMNS) sum[i] = fmaf(weights[k], float(value[i]), sum[i]);
        }
        // ImageMagick rounds to 16 bits, and truncates those to 8.
        store_run<Strip::COLUMNS>(out, y, x, [&](int i) { return int(sum[i] + 0.5f / 257); });
    }
}

// A plane's lowest and highest value take two kernels: a thread for each column, and then one.
struct Range {
    float low, high;
};

template <typename T> DEVICE void ranges_of(Grid grid, Plane<Range> out, Plane<const T> in) {
    EACH_RUN(_, x) {
        float low[LANES], high[LANES];
        EACH_LANE(lane) low[lane] = high[lane] = in(0, x + lane);
        for (int y = 1; y < in.height; ++y) {
            const T* value = &in(y, x);
            EACH_LANE(lane) {
                low[lane] = min(low[lane], float(value[lane]));
                high[lane] = max(high[lane], float(value[lane]));
            }
        }
        store(grid, out, 0, x, [&](int lane) { return Range{low[lane], high[lane]}; });
    }
}

KERNEL(column_ranges_of_levels, Plane<Range> out, Plane<const u8> in) { ranges_of(grid, out, in); }

KERNEL(column_ranges, Plane<Range> out, Plane<const float> in) { ranges_of(grid, out, in); }

KERNEL(whole_range, Plane<Range> out, Plane<const Range> columns) {
    EACH(_, only) {
        Range whole = columns[0];
        for (int x = 1; x < columns.width(); ++x)
            whole = {min(whole.low, columns[x].low), max(whole.high, columns[x].high)};
        out[only] = whole;
    }
}
