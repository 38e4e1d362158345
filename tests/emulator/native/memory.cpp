// Device memory, the state of each of its bytes, and copies.
#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "device.h"

struct Allocation {
    u64 size;
    int device;
};

constexpr u64 PAGE = 1 << 16;  // allocations are at least this far apart
static auto &allocations = *new std::map<u64, Allocation>;
static auto &pinned = *new std::map<u64, u64>;
static u64 used[64], next_address = HEAP + PAGE;
static bool mapped, forked;
std::recursive_mutex device_lock;

static bool on_device(u64 address) { return address - DEVICE < SPAN; }

static u64 whole_pages(u64 size) { return (size + PAGE - 1) / PAGE * PAGE; }

u64 capacity() {
    static u64 bytes = atof(setting("GIB", "8").c_str()) * (1 << 30);
    return bytes;
}

int initialise() {
    if (forked) return fail(NOT_INITIALISED, "CUDA was in use before this process was forked");
    std::lock_guard guard(device_lock);
    if (mapped) return SUCCESS;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    if (mmap((void *)DEVICE, 3 * SPAN, PROT_NONE, flags, -1, 0) != (void *)DEVICE ||
        mprotect(BYTES(DEVICE), 2 * SPAN, PROT_READ | PROT_WRITE))
        return fail(NOT_INITIALISED, "the emulator cannot reserve its address space");
    madvise(BYTES(DEVICE), 2 * SPAN, MADV_DONTDUMP);
    memset(STATES(ARGUMENTS), WRITTEN, 1 << 15);
    memset(STATES(LOCALS), WRITTEN, 1024 * LOCAL_BYTES);
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    mapped = true;
    return SUCCESS;
}

static std::string whereabouts(u64 address) {
    if (address < ARGUMENTS) return "in shared memory";
    for (u64 gap = 0; gap < PAGE / 2; gap++) {
        if (*STATES(address - gap - 1)) return text("%llu bytes past the end of an array", gap);
        if (*STATES(address + gap + 1)) return text("%llu bytes before an array", gap + 1);
    }
    return "far from any array, or in a freed one";
}

std::string check_access(u64 address, u64 size, bool writes) {
    static bool tolerant = setting("UNINITIALISED", "error") == "nan";
    const char *verb = writes ? "write" : "read";
    if (!on_device(address) || !on_device(address + size))
        return text("%s at %#llx, which is not device memory", verb, address);
    u8 *states = STATES(address);
    if (u8 *bad = (u8 *)memchr(states, UNALLOCATED, size))
        return text("out-of-bounds %s, %s", verb, whereabouts(address + (bad - states)).c_str());
    if (writes) {
        memset(states, WRITTEN, size);
    } else if (memchr(states, UNWRITTEN, size)) {
        if (!tolerant)
            return text("read of uninitialised %s memory", address < HEAP ? "shared" : "global");
        for (u64 i = 0; i < size; i++)
            if (states[i] == UNWRITTEN) BYTES(address)[i] = 0xff;  // a NaN, in every precision
    }
    return "";
}

// No device has peer access to another. Copies between devices do not need it.
std::string check_device(u64 address) {
    std::lock_guard guard(device_lock);
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin()) return "";
    auto [start, allocation] = *--found;
    if (address - start >= allocation.size || allocation.device == current_device) return "";
    return text("device %d is given an array of device %d", current_device, allocation.device);
}

static int checked(u64 address, u64 size, bool writes) {
    std::string problem = check_access(address, size, writes);
    return problem.empty() ? SUCCESS : fail(INVALID_VALUE, "%s", problem.c_str());
}

static void note_pinned(s64 change) {
    emu_count("pinned_bytes", nullptr, change);
    note_use("peak_pinned_bytes", change);
}

extern "C" {
// Addresses are reused as late as possible, so that stale pointers stay invalid.
u64 emu_reserve_addresses(u64 size) {
    std::lock_guard guard(device_lock);
    u64 room = whole_pages(size) + PAGE;
    for (int lap = 0; lap < 2; lap++, next_address = HEAP + PAGE) {
        auto later = allocations.lower_bound(next_address);
        for (; later != allocations.end() && later->first < next_address + room; later++)
            next_address = later->first + whole_pages(later->second.size) + PAGE;
        if (!on_device(next_address + room)) continue;
        u64 address = next_address;
        next_address += room;
        allocations[address] = {size, current_device};
        return address;
    }
    return 0;
}

// Puts memory behind reserved addresses.
void emu_provide(u64 address, u64 size) {
    if (size >> 22) {  // far fewer page faults
        madvise(BYTES(address), size, MADV_HUGEPAGE);
        madvise(STATES(address), size, MADV_HUGEPAGE);
    }
    memset(STATES(address), UNWRITTEN, size);
}

u64 emu_reserve(u64 size) {
    u64 address = emu_reserve_addresses(size);
    if (address) emu_provide(address, size);
    return address;
}

void emu_release(u64 address) {
    std::lock_guard guard(device_lock);
    u64 size = whole_pages(allocations.extract(address).mapped().size);
    madvise(BYTES(address), size, MADV_DONTNEED);
    madvise(STATES(address), size, MADV_DONTNEED);  // zeros: UNALLOCATED
}

// CuPy's pool has given `size` bytes of a `chunk` to an array, or has taken the chunk back.
void emu_lend(u64 address, u64 size, u64 chunk) {
    note_use("peak_array_bytes", chunk);
    if (!on_device(address)) return;
    memset(STATES(address), UNWRITTEN, size);
    memset(STATES(address + size), UNALLOCATED, chunk - size);
}

void emu_take_back(u64 address, u64 chunk) {
    note_use("peak_array_bytes", -chunk);
    if (on_device(address)) memset(STATES(address), UNALLOCATED, chunk);
}

// Checks a library's access to a batch of matrices, whose columns have `size` bytes.
int emu_access(u64 address, u64 size, u64 columns, u64 pitch, u64 count, s64 stride, int writes) {
    if (std::string problem = check_device(address); !problem.empty())
        return fail(INVALID_VALUE, "%s", problem.c_str());
    if (size == pitch) size *= columns, columns = 1;
    for (u64 matrix = 0; matrix < count; matrix++, address += stride)
        for (u64 column = 0; column < columns; column++)
            if (int status = checked(address + column * pitch, size, writes)) return status;
    return SUCCESS;
}

u8 *emu_bytes(u64 address) { return BYTES(address); }

int cudaMalloc(u64 *out, u64 size) {
    if (int status = initialise()) return status;
    emu_count("mallocs", nullptr, 1);
    std::lock_guard guard(device_lock);
    if (size > capacity() - used[current_device] || !(*out = emu_reserve(size)))
        return fail(OUT_OF_MEMORY, "out of memory");
    used[current_device] += size;
    note_use("peak_device_bytes", size);
    return SUCCESS;
}

int cudaFree(u64 address) {
    if (!address || forked) return SUCCESS;
    host_waits();
    emu_count("frees", nullptr, 1);
    std::lock_guard guard(device_lock);
    auto found = allocations.find(address);
    if (found == allocations.end()) return fail(INVALID_VALUE, "freeing what is not allocated");
    auto [size, device] = found->second;
    emu_release(address);
    used[device] -= size;
    note_use("peak_device_bytes", -size);
    return SUCCESS;
}

int cudaMemGetInfo(u64 *free, u64 *total) {
    emu_count("memory_queries", nullptr, 1);
    *free = capacity() - used[current_device];
    *total = capacity();
    return initialise();
}

int cudaHostAlloc(void **out, u64 size, u32) {
    if (posix_memalign(out, 4096, size)) return fail(OUT_OF_MEMORY, "out of pinned memory");
    note_pinned(size);
    std::lock_guard guard(device_lock);
    pinned[(u64)*out] = size;
    return SUCCESS;
}

int cudaFreeHost(void *address) {
    std::unique_lock guard(device_lock);
    auto buffer = pinned.extract((u64)address);
    guard.unlock();
    if (buffer) note_pinned(-buffer.mapped());
    free(address);
    return SUCCESS;
}

struct PointerAttributes {
    int type, device;
    u64 on_device, on_host;
};

int cudaPointerGetAttributes(PointerAttributes *out, u64 address) {
    std::lock_guard guard(device_lock);
    *out = {0, -2, 0, address};
    auto allocation = allocations.upper_bound(address);
    auto buffer = pinned.upper_bound(address);
    if (on_device(address) && allocation != allocations.begin())
        *out = {2, (--allocation)->second.device, address, 0};
    else if (buffer != pinned.begin() && (--buffer, address - buffer->first < buffer->second))
        *out = {1, current_device, address, address};
    return SUCCESS;
}

int cudaMemcpyAsync(u64 to, u64 from, u64 size, int kind, void *) {
    int direction = on_device(to) + 2 * on_device(from);  // as CUDA numbers them; 4 is "any"
    if (!size) return SUCCESS;
    if (kind != 4 && kind != direction) return fail(INVALID_VALUE, "copy in the wrong direction");
    if (direction == 0) return memmove((void *)to, (void *)from, size), SUCCESS;
    const char *name = direction == 1 ? "to_device" : direction == 2 ? "to_host" : "on_device";
    emu_count(text("copies_%s", name).c_str(), nullptr, 1);
    emu_count(text("bytes_%s", name).c_str(), nullptr, size);
    emu_enqueued();
    if (direction == 1) {
        if (int status = checked(to, size, true)) return status;
        memcpy(BYTES(to), (void *)from, size);
    } else if (direction == 2) {
        if (int status = checked(from, size, false)) return status;
        memcpy((void *)to, BYTES(from), size);
        note_use("peak_copy_to_host", size), note_use("peak_copy_to_host", -size);
        PointerAttributes target;
        cudaPointerGetAttributes(&target, to);
        if (!target.type) host_waits();  // only a copy to pinned memory is asynchronous
    } else {  // unwritten bytes may be copied, and stay unwritten
        if (memchr(STATES(from), UNALLOCATED, size)) return checked(from, size, false);
        if (memchr(STATES(to), UNALLOCATED, size)) return checked(to, size, true);
        memmove(STATES(to), STATES(from), size);
        memmove(BYTES(to), BYTES(from), size);
    }
    return SUCCESS;
}

int cudaMemcpy(u64 to, u64 from, u64 size, int kind) {
    int status = cudaMemcpyAsync(to, from, size, kind, nullptr);
    if (on_device(to) != on_device(from)) host_waits();
    return status;
}

int cudaMemcpyPeer(u64 to, int, u64 from, int, u64 size) { return cudaMemcpy(to, from, size, 3); }

int cudaMemcpyPeerAsync(u64 to, int, u64 from, int, u64 size, void *) {
    return cudaMemcpy(to, from, size, 3);
}

int cudaMemset(u64 address, int value, u64 size) {
    if (!size) return SUCCESS;
    if (int status = checked(address, size, true)) return status;
    memset(BYTES(address), value, size);
    emu_count("memsets", nullptr, 1);
    emu_enqueued();
    return SUCCESS;
}

int cudaMemsetAsync(u64 address, int value, u64 size, void *) {
    return cudaMemset(address, value, size);
}
}
