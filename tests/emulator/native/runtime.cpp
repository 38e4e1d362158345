// Devices, streams and events. All work is done at once, so there is never anything to wait for.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>

#include "device.h"

thread_local int current_device;

constexpr int FLOAT64_RATIO = 87;  // cudaDevAttrSingleToDoublePrecisionPerfRatio

static int device_count() {
    static int count = std::clamp(atoi(setting("DEVICES", "1").c_str()), 1, 64);
    return count;
}

struct Stream {
    u32 flags;
    int priority;
};

using Event = std::chrono::steady_clock::time_point;

static bool is_builtin(Stream *stream) { return (u64)stream <= 2; }

extern "C" {
void (*emu_on_new_thread)();

int emu_do_nothing() { return SUCCESS; }

int cudaDriverGetVersion(int *out) { return *out = 13000, SUCCESS; }
int cudaRuntimeGetVersion(int *out) { return *out = 13000, SUCCESS; }
int cudaGetDeviceCount(int *out) { return *out = device_count(), SUCCESS; }

// CuPy asks this before every allocation, so it is where a new thread is first seen.
int cudaGetDevice(int *out) {
    static thread_local bool seen;
    if (emu_on_new_thread && !std::exchange(seen, true)) emu_on_new_thread();
    return *out = current_device, SUCCESS;
}

int cudaSetDevice(int device) {
    if (device < 0 || device >= device_count()) return fail(INVALID_DEVICE, "no such device");
    return current_device = device, SUCCESS;
}

// An H100's, by the numbers of cudaDeviceAttr. The others are zero.
int cudaDeviceGetAttribute(int *out, int attribute, int device) {
    static const std::map<int, int> values = {
        {1, 1024},  {2, 1024},  {3, 1024},   {4, 64},  {5, 0x7fffffff}, {6, 65535},  {7, 65535},
        {8, 49152}, {9, 65536}, {10, 32},    {12, 65536}, {16, 132},    {39, 2048},  {41, 1},
        {75, 9},    {76, 0},    {81, 233472}, {82, 65536}, {97, 232448}, {106, 32},
    };
    if (device < 0 || device >= device_count()) return fail(INVALID_DEVICE, "no such device");
    if (attribute == FLOAT64_RATIO)
        return *out = atoi(setting("FLOAT64_RATIO", "2").c_str()), SUCCESS;
    return *out = values.count(attribute) ? values.at(attribute) : 0, SUCCESS;
}

// CUDA 13's cudaDeviceProp, as far as the emulator fills it.
struct Properties {
    char name[256], identity[32];
    u64 memory, shared_per_block;
    int registers_per_block, warp_size;
    u64 pitch;
    int most_threads, most_block[3], most_grid[3];
    u64 constant_memory;
    int major, minor;
    u64 texture_alignments[2];
    int multiprocessors;
    char others[620];
};
static_assert(sizeof(Properties) == 1008);

int cudaGetDeviceProperties(Properties *out, int device) {
    if (device < 0 || device >= device_count()) return fail(INVALID_DEVICE, "no such device");
    *out = {"Emulated GPU", {}, capacity(), 49152, 65536, 32, 0x7fffffff, 1024, {1024, 1024, 64},
            {0x7fffffff, 65535, 65535}, 65536, 9, 0, {512, 32}, 132};
    return SUCCESS;
}

int cudaDeviceGetPCIBusId(char *out, int size, int device) {
    return snprintf(out, size, "0000:%02x:00.0", device), SUCCESS;
}

int cudaDeviceCanAccessPeer(int *out, int, int) { return *out = 0, SUCCESS; }
int cudaDeviceSynchronize() { return host_waits(), SUCCESS; }

int cudaStreamCreateWithPriority(Stream **out, u32 flags, int priority) {
    return *out = new Stream{flags, priority}, SUCCESS;
}
int cudaStreamCreateWithFlags(Stream **out, u32 flags) {
    return cudaStreamCreateWithPriority(out, flags, 0);
}
int cudaStreamCreate(Stream **out) { return cudaStreamCreateWithPriority(out, 0, 0); }
int cudaStreamDestroy(Stream *stream) { return delete stream, SUCCESS; }
int cudaStreamGetFlags(Stream *stream, u32 *out) {
    return *out = is_builtin(stream) ? 0 : stream->flags, SUCCESS;
}
int cudaStreamGetPriority(Stream *stream, int *out) {
    return *out = is_builtin(stream) ? 0 : stream->priority, SUCCESS;
}
int cudaStreamIsCapturing(Stream *, int *out) { return *out = 0, SUCCESS; }
int cudaStreamQuery(Stream *) { return SUCCESS; }
int cudaStreamSynchronize(Stream *) { return host_waits(), SUCCESS; }
int cudaStreamWaitEvent(Stream *, Event *, u32) { return SUCCESS; }
int cudaLaunchHostFunc(Stream *, void (*call)(void *), void *data) { return call(data), SUCCESS; }

int cudaEventCreateWithFlags(Event **out, u32) { return *out = new Event, SUCCESS; }
int cudaEventDestroy(Event *event) { return delete event, SUCCESS; }
int cudaEventRecord(Event *event, Stream *) { return *event = Event::clock::now(), SUCCESS; }
int cudaEventQuery(Event *) { return SUCCESS; }
int cudaEventSynchronize(Event *) { return host_waits(), SUCCESS; }
int cudaEventElapsedTime(float *out, Event *start, Event *end) {
    return *out = std::chrono::duration<float, std::milli>(*end - *start).count(), SUCCESS;
}

int cuCtxGetCurrent(u64 *out) { return *out = current_device + 1, SUCCESS; }
int cuCtxGetDevice(int *out) { return *out = current_device, SUCCESS; }
}
