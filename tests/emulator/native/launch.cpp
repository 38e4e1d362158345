// Kernels, and the limits that a launch must keep.
#include <algorithm>
#include <cstring>

#include "device.h"

constexpr u64 DEFAULT_SHARED = 48 << 10, MOST_SHARED = 227 << 10;
enum { MAX_THREADS = 0, STATIC_SHARED = 1, MAX_DYNAMIC_SHARED = 8 };  // of CUfunction_attribute

// CuPy passes an array as a structure that starts with its pointer. The padding holds rubbish.
static std::string check_arguments(const Kernel &kernel) {
    for (Range range : kernel.arguments) {
        if (range.size < 8) continue;
        u64 word;
        memcpy(&word, BYTES(ARGUMENTS + range.offset), 8);
        if (std::string problem = check_device(word); !problem.empty())
            return kernel.name + ": " + problem;
    }
    return "";
}

extern "C" {
// `ranges` has those of the arguments, and then those of the shared variables.
Kernel *emu_new_kernel(const char *name, const char *file, void (*run)(), int pauses,
                       u32 most_threads, Range *ranges, int arguments, int shared,
                       u64 dynamic_offset) {
    Range *middle = ranges + arguments;
    auto kernel = new Kernel{
        name, file, run, pauses != 0, most_threads, {ranges, middle}, {middle, middle + shared}};
    for (Range range : kernel->shared) kernel->static_shared += range.size;
    kernel->dynamic_offset = dynamic_offset;
    kernel->most_dynamic = DEFAULT_SHARED - kernel->static_shared;
    return kernel;
}

int cuFuncGetAttribute(int *out, int attribute, Kernel *kernel) {
    *out = attribute == MAX_THREADS          ? kernel->most_threads
           : attribute == STATIC_SHARED      ? kernel->static_shared
           : attribute == MAX_DYNAMIC_SHARED ? kernel->most_dynamic
                                             : 0;
    return SUCCESS;
}

int cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
    if (attribute != MAX_DYNAMIC_SHARED) return SUCCESS;
    if (kernel->static_shared + value > MOST_SHARED)
        return fail(INVALID_VALUE, "too much shared memory for any block");
    return kernel->most_dynamic = value, SUCCESS;
}

int cuLaunchKernel(Kernel *kernel, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz, u32 shared,
                   void *, void **arguments, void **) {
    const char *name = kernel->name.c_str();
    u64 blocks = (u64)gx * gy * gz, threads = (u64)bx * by * bz, read, written;
    if (int status = initialise()) return status;
    if (!blocks || gx >> 31 || gy >> 16 || gz >> 16)
        return fail(INVALID_VALUE, "%s: invalid grid (%u, %u, %u)", name, gx, gy, gz);
    if (!threads || threads > kernel->most_threads || std::max(bx, by) > 1024 || bz > 64)
        return fail(INVALID_VALUE, "%s: too many threads, or none: (%u, %u, %u)", name, bx, by, bz);
    if (shared > kernel->most_dynamic)
        return fail(INVALID_VALUE, "%s: too much shared memory: %u bytes", name, shared);
    {
        std::lock_guard guard(device_lock);
        emu = {nullptr, {}, {bx, by, bz}, {gx, gy, gz}};
        for (Range range : kernel->arguments)
            memcpy(BYTES(ARGUMENTS + range.offset), *arguments++, range.size);
        std::string fault = check_arguments(*kernel);
        if (fault.empty()) fault = run_grid(*kernel, shared);
        if (!fault.empty()) return fail(LAUNCH_FAILED, "%s", fault.c_str());
        read = emu.read, written = emu.written;
    }
    emu_count("launches", name, 1);
    emu_count("blocks", name, blocks);
    emu_count("threads", name, blocks * threads);
    emu_count("bytes_read", name, read);
    emu_count("bytes_written", name, written);
    emu_enqueued();
    return SUCCESS;
}
}
