// Defocus, glass and zoom blur. Gaussian and motion blur are filters of filters.cu.

// The photo in the middle of a larger plane, so that a filter need not look for the border.
KERNEL(pad_with_nearest, Plane<Rgb> out, Plane<const Rgb> photo, int margin) {
    EACH_WITH_SIDES(y, x, margin) out(y, x) = photo.nearest(y - margin, x - margin, near_side);
}

KERNEL(pad_with_mirror, Plane<Rgb> out, Plane<const Rgb> photo, int margin) {
    EACH(y, x) {
        out(y, x) = photo(mirrored(y - margin, photo.height), mirrored(x - margin, photo.width()));
    }
}

constexpr int WIDEST_DISK = 10;  // its radius

// Row dy of a quarter of a disk. `weight[dx]` is for the four pixels at (±dy, ±dx).
struct alignas(16) DiskRow {
    float weight[WIDEST_DISK + 1];
    int taps;
};

KERNEL(defocus, Plane<u8> out, Plane<const u8> padded, int margin, const DiskRow* disk, int rows) {
    constexpr int SIDE = 3 * WIDEST_DISK, WINDOW = Strip::COLUMNS + 2 * SIDE;
    EACH_TILE(y, x, Strip, out) {
        const u8* start = &padded(y + margin, x + 3 * margin - SIDE);
        float sum[Strip::COLUMNS] = {};
        for (int dy = 0; dy < rows; ++dy) {
            const DiskRow row = disk[dy];
            const auto above = run_of_levels<WINDOW>(start - dy * padded.width());
            const auto below = run_of_levels<WINDOW>(start + dy * padded.width());
            const auto both = [&](int i) { return u16(above[SIDE + i] + below[SIDE + i]); };
            EACH_OF(dx, WIDEST_DISK + 1) {
                if (dx == row.taps) break;
                EACH_OF(i, Strip::COLUMNS) {
                    const u16 four = both(i - 3 * dx) + both(i + 3 * dx);
                    sum[i] = fmaf(row.weight[dx], float(four), sum[i]);
                }
            }
        }
        store_run<Strip::COLUMNS>(out, y, x, [&](int i) { return truncated(sum[i]); });
    }
}

// In each round of glass blur, the original walks backwards from the last pixel and overwrites
// each with a random neighbour. This is how far ahead in memory that neighbour lies. The rounds
// are stacked, and the border stays as it is.
KERNEL(glass_moves, Plane<short> out, Seed seed, int height, int reach) {
    const Draws draws(seed);
    const int width = grid.columns, rows = height - 2 * reach, columns = width - 2 * reach;
    EACH(stacked, x) {
        const int round = stacked / height, y = stacked % height;
        const int row = height - reach - y, column = width - reach - x;  // counted backwards
        int move = 0;
        if (row >= 0 && row < rows && column >= 0 && column < columns) {
            const u32 draw = 2 * ((round * rows + row) * columns + column);
            const int dx = draws.below(2 * reach, draw) - reach;
            const int dy = draws.below(2 * reach, draw + 1) - reach;
            move = dy * width + dx;
        }
        out(stacked, x) = move;
    }
}

// Trace each pixel back through the rounds. A neighbour ahead has been overwritten already, so
// its value came from wherever its own move led. Such a chain goes on with probability under 1/2.
KERNEL(glass_shuffle, Plane<Rgb> out, Plane<const Rgb> photo, Plane<const short> moves) {
    const int rounds = moves.height / photo.height;
    EACH(y, x) {
        int origin = y * photo.width() + x;
        for (int round = rounds - 1; round >= 0; --round) {
            int move;
            do {
                move = moves[round * photo.size() + origin];
                origin += move;
            } while (move > 0);
        }
        out(y, x) = photo[origin];
    }
}

KERNEL(to_colors, Plane<Color> out, Plane<const Rgb> photo) {
    EACH(y, x) out(y, x) = as_color(photo(y, x));
}

constexpr int ZOOMED_ROWS = 4;

// The mean of the photo, twice, and its other enlargements. `rows` and `columns` have `zooms`
// entries for each row and column.
KERNEL(zoom_blur, Plane<Rgb> out, Plane<const Color> photo, const Between* rows,
       const Between* columns, int zooms) {
    typedef Tile<ZOOMED_ROWS, 1> Upright;
    EACH_TILE(top, x, Upright, out) {
        const auto y = [=](int i) { return min(top + i, out.height - 1); };
        Color sum[Upright::ROWS];
        EACH_OF(i, Upright::ROWS) {
            sum[i] = photo(y(i), x);
            EACH_PART(c) sum[i][c] *= 2;
        }
        for (int zoom = 0; zoom < zooms; ++zoom) {
            const Between column = columns[x * zooms + zoom];
            EACH_OF(i, Upright::ROWS) {
                const Between row = rows[y(i) * zooms + zoom];
                const Color *above = &photo(row.before, 0), *below = &photo(row.after, 0);
                const Color a = above[column.before], b = above[column.after];
                const Color d = below[column.before], e = below[column.after];
                EACH_PART(c) sum[i][c] += row(column(a[c], b[c]), column(d[c], e[c]));
            }
        }
        EACH_OF(i, Upright::ROWS) {
            EACH_PART(c) sum[i][c] /= zooms + 2;
            out(y(i), x) = truncated(sum[i]);
        }
    }
}
