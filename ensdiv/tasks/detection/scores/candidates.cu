// Keep only a detector's surest candidates. candidates.py has the order of these kernels.
//
// `outputs` is one image's row: four corners for each box, and then a score for each box and class.
// A candidate is a box with one of its classes, and its place is that of its score.

constexpr int NOT_FINITE = -1;  // in place of a count
constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, PASSES = 32 / DIGIT_BITS;

DEVICE bool is_finite(float value) { return (bits_of(value) & 0x7fffffff) < 0x7f800000; }

// The sum of `counts[start:stop]`, or NOT_FINITE if one of them is.
DEVICE int sum_of_counts(Plane<int> counts, int start, int stop) {
    int sum = 0, least = 0;
    for (int i = start; i < stop; ++i) sum += counts[i], least = min(least, counts[i]);
    return least < 0 ? NOT_FINITE : sum;
}

// Count, for each box, its candidates above the floor. `labels` is -1 for a class that is left out.
KERNEL(count_candidates, Plane<int> counts, Plane<float> outputs, const int* labels, int classes,
       float floor) {
    EACH(y, box) {
        const float *corners = &outputs[4 * box], *scores = &outputs[4 * grid.columns + box * classes];
        int count = 0, finite = 1;
        for (int c = 0; c < 4; ++c) finite &= is_finite(corners[c]);
        for (int c = 0; c < classes; ++c) {
            count += (scores[c] > floor) & (labels[c] >= 0);
            finite &= is_finite(scores[c]);
        }
        counts[box] = finite ? count : NOT_FINITE;
    }
}

// The upper level of a prefix sum: the total of each `block` of counts.
KERNEL(sum_blocks, Plane<int> totals, Plane<int> counts, int block) {
    EACH(y, x) totals[x] = sum_of_counts(counts, x * block, min((x + 1) * block, counts.size()));
}

// Write the places of those candidates, in order and without gaps.
KERNEL(list_candidates, Plane<int> places, Plane<float> outputs, const int* labels, int classes,
       float floor, Plane<int> counts, Plane<int> totals, int block) {
    EACH(y, box) if (counts[box] > 0) {
        const int earlier = sum_of_counts(totals, 0, box / block);
        int next = max(earlier, 0) + max(sum_of_counts(counts, box - box % block, box), 0);
        const float* scores = &outputs[4 * grid.columns];
        for (int c = 0; c < classes; ++c)
            if (scores[box * classes + c] > floor && labels[c] >= 0) places[next++] = box * classes + c;
    }
}

// The rest finds the score of the last candidate that is kept, a digit of its bits at a time (radix
// select). Positive floats are in the order of their bits. Each thread has a slice of the list.

struct Slice {
    int start, stop;
};

DEVICE Slice slice_of(int listed, int slice, int slices) {
    const int size = (max(listed, 0) + slices - 1) / slices;
    return {min(slice * size, listed), min((slice + 1) * size, listed)};
}

// Every score above `bits` is kept, and the first `ties` of those that equal it.
struct Cut {
    u32 bits;
    int ties;
};

// As far as so many passes have found it. It is 0 where all are kept.
DEVICE Cut cut_after(int passes, Plane<int> histograms, int kept) {
    Cut cut = {0, kept};
    for (int pass = 0; pass < passes; ++pass) {
        int digit = DIGITS - 1;
        for (; digit > 0 && histograms(pass, digit) < cut.ties; --digit)
            cut.ties -= histograms(pass, digit);
        cut.bits = cut.bits << DIGIT_BITS | digit;
    }
    return cut;
}

// Each slice's histogram of the next digit, among the scores that share the digits found so far.
KERNEL(count_digits, Plane<int> by_slice, Plane<float> outputs, int boxes, Plane<int> places,
       Plane<int> totals, Plane<int> histograms, int pass, int kept) {
    const int listed = sum_of_counts(totals, 0, totals.size());
    if (listed <= kept) return;
    const u32 found = cut_after(pass, histograms, kept).bits;
    const int shift = 32 - DIGIT_BITS * (pass + 1);
    EACH(y, x) {
        for (int digit = 0; digit < DIGITS; ++digit) by_slice(x, digit) = 0;
        const Slice own = slice_of(listed, x, grid.columns);
        for (int i = own.start; i < own.stop; ++i) {
            const u32 digits = bits_of(outputs[4 * boxes + places[i]]) >> shift;
            if (digits >> DIGIT_BITS == found) ++by_slice(x, digits % DIGITS);
        }
    }
}

KERNEL(sum_digits, Plane<int> histograms, Plane<int> by_slice, Plane<int> totals, int pass, int kept) {
    const int slices = sum_of_counts(totals, 0, totals.size()) > kept ? by_slice.height : 0;
    EACH(y, digit) {
        int sum = 0;
        for (int slice = 0; slice < slices; ++slice) sum += by_slice(slice, digit);
        histograms(pass, digit) = sum;
    }
}

// For each slice, how many of its scores are above the cut, and how many are at it.
KERNEL(count_kept, Plane<int> by_slice, Plane<float> outputs, int boxes, Plane<int> places,
       Plane<int> totals, Plane<int> histograms, int kept) {
    const int listed = sum_of_counts(totals, 0, totals.size());
    const Cut cut = cut_after(PASSES, histograms, kept);
    EACH(y, x) {
        const Slice own = slice_of(listed, x, grid.columns);
        int above = 0, at = 0;
        for (int i = own.start; i < own.stop; ++i) {
            const u32 bits = bits_of(outputs[4 * boxes + places[i]]);
            above += bits > cut.bits, at += bits == cut.bits;
        }
        by_slice(x, 0) = above, by_slice(x, 1) = at;
    }
}

// A row for each kept candidate, in order: its corners, its score and its label. The other rows
// are 0. If an output was not finite, all are NaN.
KERNEL(gather_kept, Plane<float> rows, Plane<float> outputs, int boxes, Plane<int> places,
       Plane<int> totals, Plane<int> histograms, Plane<int> by_slice, const int* labels, int classes) {
    const int listed = sum_of_counts(totals, 0, totals.size()), kept = rows.height;
    const Cut cut = cut_after(PASSES, histograms, kept);
    EACH(y, x) {
        int above = 0, at = 0;
        for (int slice = 0; slice < x; ++slice) above += by_slice(slice, 0), at += by_slice(slice, 1);
        int next = above + min(at, cut.ties);
        const Slice own = slice_of(listed, x, grid.columns);
        for (int i = own.start; i < own.stop; ++i) {
            const float score = outputs[4 * boxes + places[i]];
            if (bits_of(score) < cut.bits || (bits_of(score) == cut.bits && at++ >= cut.ties)) continue;
            for (int c = 0; c < 4; ++c) rows(next, c) = outputs[4 * (places[i] / classes) + c];
            rows(next, 4) = score, rows(next, 5) = labels[places[i] % classes];
            ++next;
        }
        for (int row = clamp(listed, 0, kept) + x; row < kept; row += grid.columns)
            for (int c = 0; c < 6; ++c) rows(row, c) = listed < 0 ? from_bits(0x7fc00000) : 0;
    }
}
