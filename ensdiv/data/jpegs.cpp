// Read, checksum, decode and resize many JPEGs in one call. See jpegs.py.

#include <fcntl.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace {

// Memory that grows as needed, and is freed with its owner.
struct Bytes {
    uint8_t* data = nullptr;
    int64_t capacity = 0;

    bool reserve(int64_t size) {
        if (size <= capacity) return true;
        void* larger = realloc(data, size);
        if (larger) data = (uint8_t*)larger, capacity = size;
        return larger;
    }
    ~Bytes() { free(data); }
};

// The first fields of two structures of jpeglib.h, which no version since 6b has changed.
struct Decompress;
struct Errors {
    void (*error_exit)(Decompress*);
    void (*emit_message)(Decompress*, int level);
    void* other_methods[3];
    int message, parameters[20];
    char rest[256];
    jmp_buf escape;  // This one is ours.
};
struct Decompress {
    Errors* errors;
    void *memory, *progress, *client_data;
    int is_decompressor, state;
    void* source;
    unsigned width, height;
    int components, color_space, out_color_space;
    char rest[2048];
};
enum { GREY = 1, Y_CB_CR = 3, RGB = 2 };

struct Libjpeg {
    Errors* (*std_error)(Errors*);
    void (*create)(Decompress*, int version, size_t size);
    void (*mem_src)(Decompress*, const uint8_t*, unsigned long);
    int (*read_header)(Decompress*, int require_image);
    int (*start)(Decompress*);
    unsigned (*read_scanlines)(Decompress*, uint8_t** rows, unsigned count);
    int (*finish)(Decompress*);
    void (*destroy)(Decompress*);
    unsigned long (*crc32)(unsigned long, const uint8_t*, unsigned);
    int64_t version, size;
};

// Any warning ends the decoding too, as it may mean that pixels were made up.
void catch_errors(const Libjpeg& libjpeg, Decompress& jpeg, Errors& errors) {
    jpeg.errors = libjpeg.std_error(&errors);
    errors.error_exit = [](Decompress* jpeg) { longjmp(jpeg->errors->escape, 1); };
    errors.emit_message = [](Decompress* jpeg, int level) {
        if (level < 0) longjmp(jpeg->errors->escape, 1);
    };
}

// libjpeg refuses a wrong version or size, and names the right one in its error.
int expected(const Libjpeg& libjpeg, int version) {
    Decompress jpeg;
    Errors errors;
    catch_errors(libjpeg, jpeg, errors);
    if (!setjmp(errors.escape)) libjpeg.create(&jpeg, version, 0);
    return errors.parameters[0];
}

// How a photo of one size becomes the frame. Each row of a table makes one row or column of the
// frame: it holds the place of the first pixel that counts, and then a weight for each tap.
struct Fit {
    int32_t height, width, taps_down, taps_across;  // No taps: the photo is the frame.
    const int32_t *down, *across;
};

struct Job {
    int64_t handle, offset, size;  // Of an image in an archive, which has no path.
    const Fit* fit;
    int32_t height, width;  // They stay 0 unless this is a grey or colour JPEG.
    uint32_t checksum;
    uint8_t has_end, decoded;
};

bool has_end(const Bytes& content, int64_t size) {
    return size > 2 && !memcmp(content.data + size - 2, "\xff\xd9", 2);
}

// One read takes most JPEGs whole, which saves asking for the size.
bool read_file(const char* path, Job& job, Bytes& content) {
    const int handle = open(path, O_RDONLY | O_CLOEXEC);
    if (handle < 0) return false;
    int64_t got;
    do {
        const bool room = job.size < 1 << 30 && content.reserve(2 * job.size + (1 << 16));
        got = room ? read(handle, content.data + job.size, content.capacity - job.size) : -1;
        job.size += got;
    } while (got > 0 && content.data[0] == 0xff &&
             (job.size == content.capacity || !has_end(content, job.size)));
    close(handle);
    return got >= 0 && job.size > 0 && content.data[0] == 0xff;
}

bool read_packed(const Job& job, Bytes& content) {
    return job.size && content.reserve(job.size) &&
           pread(job.handle, content.data, job.size, job.offset) == job.size;
}

// Pillow's resampling: across and then down, in fixed point, and rounded to 8 bits after each.
constexpr int WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1);

uint8_t rounded(int32_t sum) {
    const int32_t level = sum < 0 ? 0 : sum >> WEIGHT_BITS;
    return level > 255 ? 255 : level;
}

// A pixel's three levels, and a fourth that is of no use but fills a vector.
typedef int32_t Pixel __attribute__((vector_size(16), aligned(4)));

// `levels` and `sums` have room for one value past their ends.
void resample_across(const uint8_t* row, const Fit& fit, int width, int32_t* __restrict levels,
                     int32_t* __restrict sums, uint8_t* __restrict out) {
    const int taps = fit.taps_across;
    const int32_t* table = fit.across;
    for (int i = 0; i < 3 * fit.width; ++i) levels[i] = row[i];
    for (int x = 0; x < width; ++x, table += 1 + taps) {
        Pixel sum = {HALF, HALF, HALF, HALF};
#pragma clang loop unroll(disable)
        for (int tap = 0; tap < taps; ++tap) sum += *(Pixel*)(levels + 3 * (table[0] + tap)) * table[1 + tap];
        *(Pixel*)(sums + 3 * x) = sum;
    }
    for (int i = 0; i < 3 * width; ++i) out[i] = rounded(sums[i]);
}

void resample_down(const uint8_t* rows, const Fit& fit, int height, int64_t values,
                   int32_t* __restrict sums, uint8_t* __restrict out) {
    const int32_t* table = fit.down;
    for (int y = 0; y < height; ++y, table += 1 + fit.taps_down, out += values) {
        for (int i = 0; i < values; ++i) sums[i] = HALF;
        for (int tap = 0; tap < fit.taps_down; ++tap) {
            const uint8_t* row = rows + (table[0] + tap) * values;
            for (int i = 0; i < values; ++i) sums[i] += row[i] * table[1 + tap];
        }
        for (int i = 0; i < values; ++i) out[i] = rounded(sums[i]);
    }
}

void decode(const Libjpeg& libjpeg, Decompress& jpeg, Job& job, const Bytes& content,
            Bytes& scratch, int height, int width, uint8_t* frame) {
    libjpeg.mem_src(&jpeg, content.data, job.size);
    libjpeg.read_header(&jpeg, true);
    if (jpeg.color_space != GREY && jpeg.color_space != Y_CB_CR) return;
    job.height = jpeg.height, job.width = jpeg.width;
    job.has_end = has_end(content, job.size);
    const Fit* fit = job.fit;
    if (!fit || fit->height != job.height || fit->width != job.width) return;

    jpeg.out_color_space = RGB;
    libjpeg.start(&jpeg);
    const int64_t values = 3 * width;
    if (!fit->taps_down) {
        if (!scratch.reserve(height * sizeof(uint8_t*))) return;
        uint8_t** rows = (uint8_t**)scratch.data;
        for (int y = 0; y < height; ++y) rows[y] = frame + y * values;
        for (int y = 0; y < height;) y += libjpeg.read_scanlines(&jpeg, rows + y, height - y);
    } else {
        const int64_t row_values = 3 * job.width, numbers = row_values + values + 2;
        if (!scratch.reserve(4 * numbers + row_values + values * job.height)) return;
        int32_t *levels = (int32_t*)scratch.data, *sums = levels + row_values + 1;
        uint8_t *row = scratch.data + 4 * numbers, *narrowed = row + row_values;
        levels[row_values] = 0;
        for (int y = 0; y < job.height; ++y) {
            libjpeg.read_scanlines(&jpeg, &row, 1);
            resample_across(row, *fit, width, levels, sums, narrowed + y * values);
        }
        resample_down(narrowed, *fit, height, values, sums, frame);
    }
    libjpeg.finish(&jpeg);
    job.checksum = libjpeg.crc32(0, content.data, job.size);
    job.decoded = true;
}

}  // namespace

extern "C" void identify_libjpeg(Libjpeg* libjpeg) {
    libjpeg->version = expected(*libjpeg, 0);
    libjpeg->size = expected(*libjpeg, libjpeg->version);
    if (libjpeg->size > int64_t(sizeof(Decompress))) abort();
}

// `paths` holds one string after another.
extern "C" void decode_jpegs(const Libjpeg* libjpeg, const char* paths, Job* jobs, int64_t count,
                             uint8_t* frames, int64_t height, int64_t width) {
    Bytes content, scratch;
    for (int64_t i = 0; i < count; ++i, paths += strlen(paths) + 1) {
        if (!(*paths ? read_file(paths, jobs[i], content) : read_packed(jobs[i], content))) continue;
        // A new decoder for each file, or one that lacks its tables would get the last file's.
        Decompress jpeg;
        Errors errors;
        catch_errors(*libjpeg, jpeg, errors);
        if (!setjmp(errors.escape)) {
            libjpeg->create(&jpeg, libjpeg->version, libjpeg->size);
            uint8_t* frame = frames + i * height * width * 3;
            decode(*libjpeg, jpeg, jobs[i], content, scratch, height, width, frame);
        }
        libjpeg->destroy(&jpeg);
    }
}
