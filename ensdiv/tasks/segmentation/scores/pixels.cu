// From segmenters' grids of logits to counts of pixels. pixels.py has the order of these kernels.
//
// Logits are resized across, and stored at their own height. They are resized down the image only
// in registers, and what is kept of a pixel is its class, in a byte: a `map` is a row of those.

constexpr int MIXES = 7;  // An ensemble's own weights, and the others that are tried with them.
constexpr int MOST_MEMBERS = 8, NO_CLASS = 255;

// An image's row of integers starts so. A `Stretch` follows for each stretch of the mask, and one more.
struct Mask {
    int height, width, runs;
    float top, left, down, across;  // Where the photo starts and what it covers, as shares of the frame.
};

struct Stretch {
    int start;
    u32 about;

    DEVICE int label() const { return about & 255; }
    DEVICE bool is_interior() const { return about >> 8 & 1; }
    DEVICE int region() const { return int(about >> 9) - 1; }
};

DEVICE const Mask& mask_in(Plane<int> target) { return *(const Mask*)target.start(); }
DEVICE const Stretch* runs_in(Plane<int> target) { return (const Stretch*)(&mask_in(target) + 1); }

struct Axis {
    int size, resized;
    float step, offset;
};

struct Member {
    Axis down, across;
    int first_row, map;  // Where its widened logits and its classes are.
    float shares[MIXES];
};

struct Taps {
    int at[3];
    float weight[3];

    template <typename Read> DEVICE auto of(Read read) const {
        return weight[0] * read(at[0]) + weight[1] * read(at[1]) + weight[2] * read(at[2]);
    }
};

// PyTorch's bilinear resize for pixel i of `length`, after the one that was cut off the graph.
// That one enlarged, so its two neighbours are made of at most three logits.
DEVICE Taps taps_at(int i, int length, float start, float covered, Axis axis) {
    const float origin = start * axis.resized, extent = covered * axis.resized;
    const int last = clamp(int(origin + extent + 0.999f), 1, axis.resized) - 1;
    const int first = clamp(int(origin + 0.001f), 0, last);
    const float place = max(extent / length * (i + 0.5f) - 0.5f + origin, float(first));
    const int before = min(int(place), last);
    const float near = clamp(before * axis.step + axis.offset, 0.f, axis.size - 1.f);
    const float far = clamp(min(before + 1, last) * axis.step + axis.offset, 0.f, axis.size - 1.f);
    Taps taps;
    UNROLL for (int t = 0; t < 3; ++t) {
        const int at = int(near) + t;
        const auto tent = [at](float from) { return max(1 - max(from - at, at - from), 0.f); };
        taps.at[t] = min(at, axis.size - 1);
        taps.weight[t] = (1 - (place - before)) * tent(near) + (place - before) * tent(far);
    }
    return taps;
}

// `wide` has a row for each row of each member's grid and each class.
KERNEL(widen_logits, Plane<float> wide, Plane<float> logits, Plane<int> target, const Member* member,
       int classes) {
    const Mask mask = mask_in(target);
    const Member own = *member;
    EACH(y, x) if (x < mask.width) {
        const Taps taps = taps_at(x, mask.width, mask.left, mask.across, own.across);
        for (int c = 0; c < classes; ++c) {
            const float* row = &logits[(c * own.down.size + y) * own.across.size];
            wide((own.first_row + y) * classes + c, x) = taps.of([row](int at) { return row[at]; });
        }
    }
}

#define EACH_PIXEL(lane) SIDE_BY_SIDE for (int lane = 0; lane < LANES; ++lane)
// It is unrolled, so that a GPU keeps arrays by member in its registers.
#define EACH_MEMBER(m) UNROLL for (int m = 0; m < MOST_MEMBERS; ++m) if (m < count)
#define EACH_MIX(k) UNROLL for (int k = 0; k < MIXES; ++k)

DEVICE Ints classes_at(const u8* pixels) {
    Ints classes;
    EACH_LANE(lane) ((int*)&classes)[lane] = pixels[lane];
    return classes;
}

DEVICE bool any_of(Ints lanes) {
    int any = 0;
    EACH_LANE(lane) any |= ((int*)&lanes)[lane];
    return any;
}

// End a run of pixels, of which the image has `room` for some.
DEVICE void put(u8* pixels, int room, Ints classes) {
    if (room >= LANES)
        EACH_PIXEL(lane) pixels[lane] = ((int*)&classes)[lane];
    else
        EACH_LANE(lane) if (lane < room) pixels[lane] = ((int*)&classes)[lane];
}

// One member's logits on a run of pixels, by class.
struct Logits {
    const float* start;
    int width, classes;
    Taps taps;

    DEVICE Floats operator[](int c) const {
        return taps.of([&](int row) { return *(const Floats*)&start[(row * classes + c) * width]; });
    }
};

DEVICE Logits logits_at(int y, int x, Plane<float> wide, Mask mask, const Member& of, int classes) {
    const Taps taps = taps_at(y, mask.height, mask.top, mask.down, of.down);
    return {&wide(of.first_row * classes, x), wide.width(), classes, taps};
}

// The first of a tie wins.
struct Argmax {
    Floats top = Floats{} - 3e38f;
    Ints best = {};

    DEVICE void add(int c, Floats value) {
        best = value > top ? Ints{} + c : best;
        top = value > top ? value : top;
    }
};

// A member's classes. A logit that is not finite gives NO_CLASS.
KERNEL(classify_pixels, Plane<u8> maps, Plane<float> wide, Plane<int> target, const Member* member,
       int classes) {
    const Mask mask = mask_in(target);
    EACH_RUN(y, x) if (y < mask.height && x < mask.width) {
        const Logits logits = logits_at(y, x, wide, mask, *member, classes);
        Argmax argmax;
        Floats sum = {};
        for (int c = 0; c < classes; ++c) argmax.add(c, logits[c]), sum += logits[c];
        const Ints given = sum - sum == 0 ? argmax.best : Ints{} + NO_CLASS;
        put(&maps(member->map, y * mask.width + x), mask.width - x, given);
    }
}

// exp(x) for x <= 0, to a few units in the last place. A library's would differ between devices.
DEVICE Floats exp_below_zero(Floats x) {
    constexpr float ROUNDER = 0x1.8p23f + 127;  // Added, it leaves a float's exponent in the low bits.
    x = x > -60 ? x : Floats{} - 60;
    const Floats rounded = x * 1.442695041f + ROUNDER, n = rounded - ROUNDER;
    const Floats r = x - n * 0.693145752f - n * 1.42860677e-6f;
    const Floats tail = 1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f)));
    union {
        Floats value;
        Ints bits;
    } power = {rounded};
    power.bits = (power.bits & 255) << 23;
    return (1 + r * (1 + r * (1 / 2.f + r * tail))) * power.value;
}

// The argmax of the weighted mean of the members' softmax, for each of an ensemble's `mixed` maps.
// Where the members agree, which is on most pixels, any weights give their class.
KERNEL(mix_members, Plane<u8> mixed, Plane<u8> maps, Plane<float> wide, Plane<int> target,
       const Member* members, int count, int classes) {
    const Mask mask = mask_in(target);
    EACH_RUN(y, x) if (y < mask.height && x < mask.width) {
        const int pixel = y * mask.width + x;
        const Ints first = classes_at(&maps(members[0].map, pixel));
        Ints differs = {};
        for (int m = 1; m < count; ++m) differs |= classes_at(&maps(members[m].map, pixel)) ^ first;
        Argmax argmax[MIXES];
        if (any_of(differs)) {
            Logits logits[MOST_MEMBERS];
            Floats top[MOST_MEMBERS], scale[MOST_MEMBERS];
            EACH_MEMBER(m) {
                logits[m] = logits_at(y, x, wide, mask, members[m], classes);
                Argmax own;
                Floats sum = {};
                for (int c = 0; c < classes; ++c) own.add(c, logits[m][c]);
                for (int c = 0; c < classes; ++c) sum += exp_below_zero(logits[m][c] - own.top);
                top[m] = own.top, scale[m] = 1 / sum;
            }
            for (int c = 0; c < classes; ++c) {
                // To win, a class needs 1 / count of some member's top probability: ln n < 0.7 (n - 1).
                Ints is_rival = {};
                EACH_MEMBER(m) is_rival |= logits[m][c] - top[m] >= 0.7f * (1 - count);
                if (!any_of(is_rival & (differs != 0))) continue;
                Floats mean[MIXES] = {};
                EACH_MEMBER(m) {
                    const Floats p = exp_below_zero(logits[m][c] - top[m]) * scale[m];
                    EACH_MIX(k) mean[k] += members[m].shares[k] * p;
                }
                EACH_MIX(k) argmax[k].add(c, mean[k]);
            }
        }
        EACH_MIX(k) if (k < mixed.height)
            put(&mixed(k, pixel), mask.width - x, differs != 0 ? argmax[k].best : first);
    }
}

// A map's tally has these counts, and then two for each class, one for each region, and one for
// each region and class. A row of the result has each region's commonest class in place of those.
enum { WRONG, ALL_WRONG, SPLIT, BY_CLASS };

KERNEL(clear_tallies, Plane<int> tallies) { EACH(map, x) tallies(map, x) = 0; }

KERNEL(count_pixels, Plane<int> tallies, Plane<u8> maps, Plane<int> target, int regions, int classes) {
    const Stretch* runs = runs_in(target);
    EACH(map, i) if (i < mask_in(target).runs && runs[i].label() != NO_CLASS) {
        const Stretch run = runs[i];
        const u8 *given = &maps(map, run.start), label = run.label();
        const int length = runs[i + 1].start - run.start, region = run.region();
        int *tally = &tallies(map, 0), *predicted = tally + BY_CLASS + classes;
        int *by_region = predicted + classes, right = 0, changes = 0;
        for (int x = 0; x < length; ++x) right += given[x] == label, changes |= given[x] ^ given[0];
        add_to(tally[BY_CLASS + label], right);
        if (region >= 0) add_to(by_region[region], right);
        if (run.is_interior()) add_to(tally[WRONG], length - right);
        for (int start = 0, end = changes ? 1 : length; start < length; start = end++) {
            const int c = given[start];
            while (end < length && given[end] == c) ++end;
            if (c >= classes) continue;
            add_to(predicted[c], end - start);
            if (region >= 0) add_to(by_region[regions + region * classes + c], end - start);
        }
    }
}

// Add to an ensemble's tally where its members are wrong together, away from boundaries.
KERNEL(count_joint_errors, Plane<int> tallies, Plane<u8> maps, Plane<int> target,
       const Member* members, int count) {
    const Stretch* runs = runs_in(target);
    EACH(y, i) if (i < mask_in(target).runs && runs[i].is_interior()) {
        int all_wrong = 0, split = 0;
        for (int x = runs[i].start, end = runs[i + 1].start; x < end; x += LANES) {
            u8 wrong[LANES] = {}, label = runs[i].label();
            for (int m = 0; m < count; ++m) {
                const u8* given = &maps(members[m].map, x);
                EACH_PIXEL(lane) wrong[lane] += given[lane] != label;
            }
            EACH_PIXEL(lane) {
                const int members_wrong = x + lane < end ? wrong[lane] : 0;
                all_wrong += members_wrong == count, split += members_wrong * (count - members_wrong);
            }
        }
        add_to(tallies[ALL_WRONG], all_wrong), add_to(tallies[SPLIT], split);
    }
}

KERNEL(summarise_tallies, Plane<int> result, Plane<int> tallies, int first, int regions, int classes) {
    const int kept = BY_CLASS + 2 * classes + regions;
    EACH(map, x) {
        const int* counts = &tallies(map, x < kept ? x : kept + (x - kept) * classes);
        int most = 0;
        for (int c = 1; x >= kept && c < classes; ++c) most = counts[c] > counts[most] ? c : most;
        result(first + map, x) = x < kept ? counts[0] : most;
    }
}
