// The three greedy loops over boxes, for suppression.py, fusion.py and matching.py.

#include <stdint.h>
#include <string.h>

namespace {

template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }

template <typename T> struct Corners {
    T left, top, right, bottom;

    T area() const { return (right - left) * (bottom - top); }
    T shared(const Corners& other) const {
        return max<T>(min(right, other.right) - max(left, other.left), 0) *
               max<T>(min(bottom, other.bottom) - max(top, other.top), 0);
    }
    T iou(const Corners& other) const {
        return shared(other) / max<T>(area() + other.area() - shared(other), 1e-30);
    }
};

struct Candidate {
    Corners<float> box;
    float score, label;
};

// Let `heap[place]` sink until no key below it is greater.
void sink(uint64_t* heap, int size, int place) {
    const uint64_t key = heap[place];
    for (int child; (child = 2 * place + 1) < size; place = child) {
        child += child + 1 < size && heap[child + 1] > heap[child];
        if (heap[child] < key) break;
        heap[place] = heap[child];
    }
    heap[place] = key;
}

// The left, the top, the width and the height.
struct CocoBox {
    double x, y, width, height;

    Corners<double> corners() const { return {x, y, x + width, y + height}; }
    double iou(const CocoBox& object, bool crowd) const {
        const double shared = corners().shared(object.corners()), own = width * height;
        return shared ? shared / (crowd ? own : own + object.width * object.height - shared) : 0;
    }
};

struct __attribute__((packed)) Object {
    CocoBox box;
    double area;
    int32_t label;
    uint8_t crowd;
};

}  // namespace

// Non-maximum suppression within each class. `kept` is [image, most], and gets the rows of the
// boxes that are left, the surest first. A heap spares sorting those that are never reached.
extern "C" void suppress(const Candidate* candidates, int64_t images, int64_t rows, double above,
                         int64_t most, uint64_t* heap, int64_t* kept) {
    for (int64_t image = 0; image < images; ++image, candidates += rows, kept += most) {
        int size = 0, count = 0;
        for (uint32_t bits; size < rows && candidates[size].score > 0; ++size) {
            memcpy(&bits, &candidates[size].score, 4);
            heap[size] = uint64_t(bits) << 32 | ~uint32_t(size);  // A tie goes to the first.
        }
        for (int place = size / 2; place--;) sink(heap, size, place);
        while (size && count < most) {
            const int row = ~uint32_t(heap[0]);
            heap[0] = heap[--size];
            sink(heap, size, 0);
            const Candidate& own = candidates[row];
            int i = count;
            while (i--) {
                const Candidate& surer = candidates[kept[i]];
                if (surer.label == own.label && own.box.iou(surer.box) > float(above)) break;
            }
            if (i < 0) kept[count++] = row;
        }
    }
}

// Weighted boxes fusion, in place, of boxes that are sorted by `keys` and then by score. A cluster
// takes the place of the box that founded it, and a box that joins one is left with a count of 0.
extern "C" void fuse(const int64_t* keys, int64_t count, double above, Corners<double>* boxes,
                     double* totals, int64_t* counts) {
    for (int64_t box = 0, start = 0; box < count; ++box) {
        if (keys[box] != keys[start]) start = box;
        int64_t cluster = -1;
        double best = above;
        for (int64_t i = start; i < box; ++i)
            if (const double iou = counts[i] ? boxes[i].iou(boxes[box]) : 0; iou > best)
                best = iou, cluster = i;
        if (cluster < 0) continue;
        totals[cluster] += totals[box];
        double *mean = &boxes[cluster].left, *own = &boxes[box].left;
        for (int side = 0; side < 4; ++side)
            mean[side] += (own[side] - mean[side]) * (totals[box] / totals[cluster]);
        ++counts[cluster], counts[box] = 0;
    }
}

// COCO's matching, of boxes that are sorted by image and then by score. An image's objects lie
// from `starts[image]` on. Bit i of `taken`, `matched` and `ignored` is for `thresholds[i]`.
// `found` is each box's object at the first threshold, unless that is a crowd.
extern "C" void match(const CocoBox* boxes, const int64_t* images, const int64_t* labels,
                      int64_t count, const Object* objects, const int64_t* starts,
                      const double* thresholds, int64_t levels, uint16_t* taken, uint16_t* matched,
                      uint16_t* ignored, int64_t* found) {
    for (int64_t box = 0; box < count; ++box) {
        int64_t choices[2][16];  // For each level, the best object, and the best crowd.
        double best[2][16];
        for (int level = 0; level < levels; ++level)
            for (int crowd = 0; crowd < 2; ++crowd)
                choices[crowd][level] = -1, best[crowd][level] = thresholds[level];
        for (int64_t i = starts[images[box]]; i < starts[images[box] + 1]; ++i) {
            if (objects[i].label != labels[box]) continue;
            const CocoBox object = objects[i].box;
            const bool crowd = objects[i].crowd;
            const double iou = boxes[box].iou(object, crowd);
            for (int level = 0; level < levels && iou >= thresholds[level]; ++level)
                if (!(taken[i] >> level & 1) && iou >= best[crowd][level])
                    choices[crowd][level] = i, best[crowd][level] = iou;
        }
        for (int level = 0; level < levels; ++level) {
            if (choices[0][level] >= 0)
                matched[box] |= 1 << level, taken[choices[0][level]] |= 1 << level;
            else if (choices[1][level] >= 0)
                ignored[box] |= 1 << level;
        }
        found[box] = choices[0][0];
    }
}
