// The sizes and times of many files in one call. See `stamps` in files.py.

#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

// `paths` holds one string after another. A file that is not found has a size of -1.
extern "C" void stamp_files(const char* paths, int64_t count, int64_t (*stamps)[2]) {
    for (int64_t i = 0; i < count; ++i, paths += strlen(paths) + 1) {
        struct stat status = {};
        stamps[i][0] = stat(paths, &status) ? -1 : status.st_size;
        stamps[i][1] = status.st_mtim.tv_sec * int64_t(1000000000) + status.st_mtim.tv_nsec;
    }
}
