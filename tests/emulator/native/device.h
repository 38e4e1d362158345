// What the parts of the device share. Functions named emu_* are also called from Python.
#pragma once
#include <mutex>
#include <string>
#include <vector>

#include "kernel.h"

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALISED = 3,
    INVALID_DEVICE = 101,
    LAUNCH_FAILED = 719,
};

struct Range {
    u64 offset, size;
};

struct Kernel {
    std::string name, file;
    void (*run)();
    bool pauses;  // at barriers or warp operations
    u32 most_threads;
    std::vector<Range> arguments, shared;
    u64 static_shared, dynamic_offset, most_dynamic;
};

// errors.cpp
int fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
std::string text(const char *format, ...) __attribute__((format(printf, 1, 2)));
std::string setting(const char *name, const char *otherwise);

// counters.cpp
extern "C" void emu_count(const char *name, const char *detail, u64 amount);
void note_use(const char *peak, s64 change);
extern "C" void emu_enqueued();
void host_waits();

// memory.cpp
extern std::recursive_mutex device_lock;  // one kernel at a time
u64 capacity();
int initialise();
std::string check_access(u64 address, u64 size, bool writes);  // empty if it is allowed
std::string check_device(u64 address);                         // likewise

// runtime.cpp
extern thread_local int current_device;

// threads.cpp
std::string run_grid(const Kernel &kernel, u64 dynamic_shared);  // empty if there was no fault
