// Cut a mask into runs, and give each its region and whether it is interior. See regions.py.

#include <stdint.h>
#include <string.h>

namespace {

constexpr int IGNORED = 255;

// A stretch of one label in a row. The root of a region is its first stretch.
struct Stretch {
    int start, parent, area, region;
};

int root_of(Stretch* stretches, int i) {
    while (stretches[i].parent != i) i = stretches[i].parent = stretches[stretches[i].parent].parent;
    return i;
}

// Find the stretches, and join those that touch. `even` gets the label where a row has no other
// within `band`, and IGNORED elsewhere.
int find_stretches(const uint8_t* mask, int height, int width, int band, Stretch* all, uint8_t* even) {
    int count = 0, above = 0;
    memset(even, IGNORED, size_t(height) * width);
    for (int row = 0; row < height * width; row += width) {
        for (int start = row, end = row; start < row + width; start = end, ++count) {
            while (end < row + width && mask[end] == mask[start]) ++end;
            all[count] = {start, count, end - start, -1};
            const int left = start == row ? start : start + band;
            const int right = end == row + width ? end : end - band;
            if (left < right) memset(even + left, mask[start], right - left);
            if (!row) continue;
            while (all[above + 1].start <= start - width) ++above;
            for (int other = above; all[other].start < end - width; ++other) {
                const int a = root_of(all, other), b = root_of(all, count);
                if (a == b || mask[all[other].start] != mask[start]) continue;
                const int first = a < b ? a : b, second = a + b - first;
                all[second].parent = first, all[first].area += all[second].area;
            }
        }
    }
    all[count].start = height * width;
    return count;
}

}  // namespace

// Write two integers for each run, as pixels.cu reads them, and then the end of the last.
extern "C" void find_runs(const uint8_t* mask, int64_t height, int64_t width, int64_t band,
                          int64_t least_area, Stretch* all, uint8_t* even, uint8_t* inside, int* runs,
                          int64_t* written) {
    const int count = find_stretches(mask, height, width, band, all, even);
    int regions = 0, *next = runs;
    for (int i = 0; i < count; ++i) {
        const int start = all[i].start, y = start / width, row = y * width, label = mask[start];
        if (start == row) {
            for (int x = 0; x < width; ++x) inside[x] = mask[row + x] != IGNORED;
            for (int64_t near = y < band ? 0 : y - band; near <= y + band && near < height; ++near)
                for (int x = 0; x < width; ++x) inside[x] &= even[near * width + x] == mask[row + x];
        }
        Stretch& root = all[root_of(all, i)];
        if (&root == all + i && root.area >= least_area && label != IGNORED) root.region = regions++;
        for (const uint8_t *at = inside + start - row, *end = inside + all[i + 1].start - row; at;
             at = (const uint8_t*)memchr(at, !*at, end - at)) {
            *next++ = row + (at - inside);
            *next++ = label | *at << 8 | unsigned(root.region + 1) << 9;
        }
    }
    *next++ = height * width;
    *written = next - runs;
}
