// What a CPU's library has besides its kernels.

struct Launch {
    void (*kernel)(void**);
    void** arguments;
};

// What all threads share. `next` is the first that none has taken.
struct Batch {
    const u64* keys;
    u8* results;
    u64 count, result_bytes, next;
};

// One of a program's inputs: its rows for the whole batch, and where a thread's kernels read it.
struct Input {
    const u8* rows;
    u8* given;
    u64 bytes;
};

// One thread's work. Its launches are bound to its own inputs, `key` and `result`.
extern "C" void run(Batch* batch, const Launch* launches, int count, const Input* inputs,
                    int input_count, u64* key, u8* result) {
    for (u64 i; (i = __atomic_fetch_add(&batch->next, 1, __ATOMIC_RELAXED)) < batch->count;) {
        for (const Input* input = inputs; input < inputs + input_count; ++input)
            __builtin_memcpy(input->given, input->rows + i * input->bytes, input->bytes);
        *key = batch->keys[i];
        for (int k = 0; k < count; ++k) launches[k].kernel(launches[k].arguments);
        __builtin_memcpy(batch->results + i * batch->result_bytes, result, batch->result_bytes);
    }
}

extern "C" const char* source_digest() { return SOURCE_DIGEST; }

// Whether this CPU and its operating system can run the library that is built for AVX2.
extern "C" bool has_avx2() {
#ifdef __x86_64__
    constexpr u32 FMA = 1 << 12, XGETBV = 1 << 27, AVX2 = 1 << 5, BMI2 = 1 << 8, YMM_SAVED = 0b110;
    u32 a, b, c, d;
    asm("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(1), "c"(0));
    if (!(c & FMA && c & XGETBV)) return false;
    asm volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & YMM_SAVED) != YMM_SAVED) return false;
    asm("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(0));
    return b & AVX2 && b & BMI2;
#else
    return false;
#endif
}
