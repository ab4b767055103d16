// OpenCV's Canny edges and chamfer distance, from which spatter shades its drops of water.

constexpr int WEAK_EDGE = 50, STRONG_EDGE = 150;
constexpr int TAN_22_5 = 13573, TAN_45 = 1 << 15;  // as OpenCV rounds them

// The L1 norm of Sobel's gradient, and a step along the nearest of four directions.
struct alignas(4) Gradient {
    short norm;
    Step along;
};

KERNEL(gradients, Plane<Gradient> out, Plane<const u8> in) {
    EACH_WITH_SIDES(y, x, 1) {
        const auto at = [=](int dy, int dx) { return int(in.nearest(y + dy, x + dx, near_side)); };
        const int falling = at(1, 1) - at(-1, -1), rising = at(-1, 1) - at(1, -1);
        const int gx = falling + rising + 2 * (at(0, 1) - at(0, -1));
        const int gy = falling - rising + 2 * (at(1, 0) - at(-1, 0));
        const int across = abs(gx), down = abs(gy);
        Step along = gx * gy < 0 ? Step{1, -1} : Step{1, 1};
        if (down * TAN_45 < across * TAN_22_5) along = {0, 1};
        if (down * TAN_45 > across * (TAN_22_5 + 2 * TAN_45)) along = {1, 0};
        out(y, x) = {short(across + down), along};
    }
}

// A bit for each of 32 pixels of a row, the leftmost in the lowest.
struct alignas(8) Edges {
    u32 sure, possible;
};

// An edge is a peak of the gradient along its own direction. Ties break as OpenCV's do.
KERNEL(edge_peaks, Plane<Edges> out, Plane<const Gradient> gradients) {
    const auto norm = [=](int y, int x) {
        return gradients.holds(y, x) ? gradients(y, x).norm : 0;
    };
    EACH(y, word) {
        Edges edges = {};
        for (int bit = 0; bit < min(32, gradients.width() - 32 * word); ++bit) {
            const int x = 32 * word + bit;
            const Gradient own = gradients(y, x);
            const int dy = own.along.dy, dx = own.along.dx, wins_ties = dy == 0 || dx == 0;
            if (own.norm > WEAK_EDGE && own.norm > norm(y - dy, x - dx) &&
                own.norm + wins_ties > norm(y + dy, x + dx)) {
                edges.possible |= 1u << bit;
                edges.sure |= u32(own.norm > STRONG_EDGE) << bit;
            }
        }
        out(y, word) = edges;
    }
}

DEVICE Edges edges_at(Plane<const Edges> edges, int y, int word) {
    return edges.holds(y, word) ? edges(y, word) : Edges{};
}

constexpr int GROWTH = 8;

// Spread sure edges to the possible ones that they touch, corners included, GROWTH times over.
// A thread does so in its own copy of all that can reach its word.
KERNEL(grow_edges, Plane<Edges> out, Plane<const Edges> edges) {
    constexpr int ROWS = 2 * GROWTH + 1;
    const auto joined = [](u64 left, u64 own, u64 right) {
        return left >> 16 | own << 16 | right << 48;
    };
    EACH(y, word) {
        u64 sure[ROWS], possible[ROWS];
        UNROLL for (int row = 0; row < ROWS; ++row) {
            const auto at = [=](int dx) { return edges_at(edges, y - GROWTH + row, word + dx); };
            sure[row] = joined(at(-1).sure, at(0).sure, at(1).sure);
            possible[row] = joined(at(-1).possible, at(0).possible, at(1).possible);
        }
        UNROLL for (int step = 1; step <= GROWTH; ++step) {
            u64 above = sure[step - 1];
            UNROLL for (int row = step; row < ROWS - step; ++row) {
                const u64 near = above | sure[row] | sure[row + 1];
                above = sure[row];
                sure[row] = (near << 1 | near | near >> 1) & possible[row];
            }
        }
        out(y, word) = {u32(sure[GROWTH] >> 16), edges(y, word).possible};
    }
}

constexpr int FARTHEST = 20;  // pixels
constexpr int PIXEL = 1000;   // Distances are whole thousandths of a pixel.
constexpr int DIAGONAL = 1400, KNIGHT = 2197;  // The other two moves of OpenCV's 5x5 metric.

// How many pixels to the left or right the nearest edge is, up to FARTHEST.
KERNEL(edge_gaps, Plane<u8> out, Plane<const Edges> edges) {
    EACH(y, x) {
        const auto bits = [=](int dx) { return u64(edges_at(edges, y, x / 32 + dx).sure); };
        const u64 rightwards = (bits(1) << 32 | bits(0)) >> x % 32;
        const u64 leftwards = (bits(0) << 32 | bits(-1)) << (31 - x % 32);
        out(y, x) = min(trailing_zeros(rightwards | 1 << FARTHEST), leading_zeros(leftwards | 1));
    }
}

// The shortest path has knight's moves and straight ones, or knight's moves and diagonal ones.
DEVICE short chamfer(short dy, short dx) {
    const short longer = max(dy, dx), shorter = min(dy, dx);
    const short with_straight = KNIGHT * shorter + PIXEL * (longer - 2 * shorter);
    const short with_diagonal = KNIGHT * (longer - shorter) + DIAGONAL * (2 * shorter - longer);
    return max(with_straight, with_diagonal);
}

KERNEL(edge_distances, Plane<short> out, Plane<const u8> gaps) {
    EACH_TILE(y, x, Strip, out) {
        short nearest[Strip::COLUMNS];
        EACH_OF(i, Strip::COLUMNS) nearest[i] = FARTHEST * PIXEL;
        for (int row = max(y - FARTHEST, 0); row <= min(y + FARTHEST, out.height - 1); ++row) {
            const auto gap = run_of_levels<Strip::COLUMNS>(&gaps(row, x));
            EACH_OF(i, Strip::COLUMNS) nearest[i] = min(nearest[i], chamfer(abs(row - y), gap[i]));
        }
        store_run<Strip::COLUMNS>(out, y, x, [&](int i) { return nearest[i]; });
    }
}
