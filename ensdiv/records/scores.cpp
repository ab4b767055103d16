// Reduce logits to four numbers for each subject and image. See scores.py.

#include <math.h>
#include <stdint.h>
#include <string.h>

namespace {

double as_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, 8);
    return value;
}

int64_t as_bits(double value) {
    int64_t bits;
    memcpy(&bits, &value, 8);
    return bits;
}

// exp(x) for x <= 0, to within two units in the last place. Unlike libm's, it becomes vector code.
inline double exponential(double x) {
    constexpr double WHOLE = 0x1.8p52;  // Adding it rounds to a whole number, in the lowest bits.
    constexpr double LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;
    x = x > -750 ? x : -750;
    const double rounded = x * M_LOG2E + WHOLE, twos = rounded - WHOLE;
    const double r = x - twos * LN2_HIGH - twos * LN2_LOW, r2 = r * r, r4 = r2 * r2;
    const double low = 1. / 2 + r * (1. / 6) + r2 * (1. / 24 + r * (1. / 120));
    const double middle = 1. / 720 + r * (1. / 5040) + r2 * (1. / 40320 + r * (1. / 362880));
    const double high = 1. / 3628800 + r * (1. / 39916800) + r2 * (1. / 479001600);
    const double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
    // In two steps, as the power of two may itself be too small for a double.
    return series * as_double(uint64_t(as_bits(rounded) + 1023 + 100) << 52) * 0x1p-100;
}

// Numbers whose order is that of the floats, so that a maximum becomes vector code.
int32_t in_order(float value) {
    int32_t bits;
    memcpy(&bits, &value, 4);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}
int64_t in_order(double probability) { return as_bits(probability); }

// How many classes beat the label. A tie goes to the lower index.
template <typename T> int rank_of(const T* values, int classes, int label) {
    const T own = values[label];
    decltype(in_order(own)) rank = 0;  // as wide as a value, for the vectors' sake
    for (int c = 0; c < label; ++c) rank += values[c] >= own;
    for (int c = label + 1; c < classes; ++c) rank += values[c] > own;
    return rank;
}

template <typename T> int first_highest(const T* values, int classes) {
    constexpr int BLOCK = 64;
    auto best = in_order(values[0]);
    int place = 0;
    for (int start = 0; start < classes; start += BLOCK) {
        auto highest = best;
        for (int c = start; c < (start + BLOCK < classes ? start + BLOCK : classes); ++c)
            highest = in_order(values[c]) > highest ? in_order(values[c]) : highest;
        if (highest > best) best = highest, place = start;
    }
    while (in_order(values[place]) != best) ++place;
    return place;
}

double sum_of(const double* values, int count) {
    double lanes[16] = {}, sum = 0;
    int i = 0;
    for (; i + 16 <= count; i += 16)
        for (int lane = 0; lane < 16; ++lane) lanes[lane] += values[i + lane];
    for (; i < count; ++i) sum += values[i];
    for (double lane : lanes) sum += lane;
    return sum;
}

// One member at one temperature.
struct Softmax {
    const float* logits;
    double temperature;
    // Of the image in hand. Float64 keeps an ensemble's order exact far into the tail.
    double* p;
    double log_p;
    int64_t top;

    void take(const float* row, int classes, int label) {
        top = first_highest(row, classes);
        const double highest = row[top], sharpness = 1 / temperature;
        double* __restrict out = p;
        int broken = 0;
        for (int c = 0; c < classes; ++c) broken |= row[c] - row[c] != 0;
        for (int c = 0; c < classes; ++c) out[c] = exponential((row[c] - highest) * sharpness);
        const double total = sum_of(out, classes), share = 1 / total;
        for (int c = 0; c < classes; ++c) out[c] *= share;
        log_p = broken ? NAN : (row[label] - highest) * sharpness - log(total);
    }
};

// A weighted mean of some softmaxes, unless that of `first` is sure enough to answer alone.
struct Ensemble {
    int64_t start, stop, first;  // The first two are places among the terms.
    double threshold;
};
struct Term {
    int64_t softmax;
    double weight;
};

// Fills `mean`, and returns the label's log-probability.
double mix(const Softmax* softmaxes, const Term* begin, const Term* end, int classes,
           double* __restrict mean) {
    double best = -INFINITY, share = 0;
    for (const Term* term = begin; term < end; ++term) {
        const double *p = softmaxes[term->softmax].p, weight = term->weight;
        if (term == begin)
            for (int c = 0; c < classes; ++c) mean[c] = weight * p[c];
        else
            for (int c = 0; c < classes; ++c) mean[c] += weight * p[c];
        best = fmax(best, softmaxes[term->softmax].log_p);
    }
    for (const Term* term = begin; term < end; ++term)
        share += term->weight * exp(softmaxes[term->softmax].log_p - best);
    return best + log(share);
}

}  // namespace

// The first `members` softmaxes are subjects themselves. `table` is [subject, 4, image].
extern "C" void score_logits(Softmax* softmaxes, int64_t softmax_count, int64_t members,
                             const Ensemble* ensembles, int64_t ensemble_count, const Term* terms,
                             const int64_t* labels, int64_t images, int64_t classes, double* mean,
                             double* table) {
    for (int64_t image = 0; image < images; ++image) {
        const int label = labels[image];
        double* cell = table + image;
        const auto record = [&](int rank, double log_p, int top, const double* p) {
            const double values[] = {double(rank), log_p, double(top), p[top]};
            for (double value : values) *cell = value, cell += images;
        };
        for (int s = 0; s < softmax_count; ++s) {
            Softmax& own = softmaxes[s];
            const float* row = own.logits + image * classes;
            own.take(row, classes, label);
            if (s < members) record(rank_of(row, classes, label), own.log_p, own.top, own.p);
        }
        for (const Ensemble* e = ensembles; e < ensembles + ensemble_count; ++e) {
            const Softmax* first = e->first < 0 ? nullptr : softmaxes + e->first;
            const bool alone = first && first->p[first->top] >= e->threshold;
            const double log_p =
                alone ? first->log_p : mix(softmaxes, terms + e->start, terms + e->stop, classes, mean);
            const double* p = alone ? first->p : mean;
            const int rank = rank_of(p, classes, label);
            record(rank, log_p, rank ? first_highest(p, classes) : label, p);
        }
    }
}
