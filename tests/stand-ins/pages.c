// The part of the stand-in driver that only the guard uses: mapped pages, and the faults and core
// dumps that come of missing them. `libcuda.c` includes it.
//
// Each GPU has $STAND_IN_MEBIBYTES of memory, and a process can make $STAND_IN_RESERVATIONS
// reservations of addresses. With $STAND_IN_BLIND, no access faults. While dumps are on, a fault is
// lost as on a real GPU, unless $STAND_IN_DUMP names a recorded dump to write.
#include <sys/mman.h>
#include <sys/stat.h>

enum { OUT_OF_MEMORY = 2, NOT_READY = 600, MISALIGNED_ADDRESS = 716, MAX_MAPPINGS = 256 };

// The real driver began here too, so the addresses in a recorded dump fit.
#define FIRST_RESERVED 0x302000000

static uint64_t next_reserved = FIRST_RESERVED;
static uint64_t memory_in_use;
static struct mapping {
    uint64_t start, size;
    unsigned devices;  // A bit for each GPU that may reach it.
} mappings[MAX_MAPPINGS];

static uint64_t total_memory(void) { return (uint64_t)number("STAND_IN_MEBIBYTES", 1024) << 20; }

static struct mapping *mapping_at(uint64_t start) {
    struct mapping *mapping = mappings;
    while (mapping->start != start) mapping++;
    return mapping;
}

int cuDeviceTotalMem_v2(size_t *size) { return *size = total_memory(), 0; }
int cuMemGetInfo_v2(size_t *free) { return *free = total_memory() - memory_in_use, 0; }
int cuMemGetAllocationGranularity(size_t *size) { return *size = 2 << 20, 0; }
int cuMemUnmap(uint64_t start) { return *mapping_at(start) = (struct mapping){0}, 0; }

int cuMemAddressReserve(uint64_t *address, size_t size) {
    static int count;
    if (++count > number("STAND_IN_RESERVATIONS", 1000)) return OUT_OF_MEMORY;
    return *address = next_reserved, next_reserved += size, 0;
}

// The handle of some pages is their size.
int cuMemCreate(uint64_t *pages, size_t size) {
    if (memory_in_use + size > total_memory()) return OUT_OF_MEMORY;
    return memory_in_use += *pages = size, 0;
}

int cuMemRelease(uint64_t pages) { return memory_in_use -= pages, 0; }

int cuMemMap(uint64_t start, size_t size, size_t offset, uint64_t pages) {
    if (size != pages || start + size > next_reserved) return INVALID_VALUE;
    for (struct mapping *other = mappings; other < mappings + MAX_MAPPINGS; other++) {
        if (start < other->start + other->size && other->start < start + size) return INVALID_VALUE;
    }
    return *mapping_at(0) = (struct mapping){start, size}, 0;
}

int cuMemSetAccess(uint64_t start, size_t size, const int *access) {
    return mapping_at(start)->devices |= 1u << access[1], 0;
}

int cuMemExportToShareableHandle(int *file, uint64_t pages) {
    *file = memfd_create("pages", 0);
    return write(*file, &pages, sizeof pages) != sizeof pages;
}

int cuMemImportFromShareableHandle(uint64_t *pages, uintptr_t file) {
    if (pread(file, pages, sizeof *pages, 0) != sizeof *pages) return INVALID_VALUE;
    return memory_in_use += *pages, 0;
}

static int is_reserved(uint64_t address) {
    return address >= FIRST_RESERVED && address < next_reserved;
}

// The name of a dump and that of the pipe for orders both have a `%p`.
static const char *with_process_id(const char *variable) {
    static char path[4096];
    const char *name = getenv(variable), *mark = strstr(name, "%p");
    snprintf(path, sizeof path, "%.*s%d%s", (int)(mark - name), name, getpid(), mark + 2);
    return path;
}

static void dump_and_abort(void) {
    if (!getenv("STAND_IN_DUMP")) return;
    link(getenv("STAND_IN_DUMP"), with_process_id("CUDA_COREDUMP_FILE"));
    abort();
}

static void raise_fault(int error) {
    if (getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION")) {
        dump_and_abort();
    } else if (!getenv("STAND_IN_BLIND")) {
        fault = error;
    }
}

static void touch(uint64_t address) {
    if (!is_reserved(address)) return;
    for (struct mapping *mapping = mappings; mapping < mappings + MAX_MAPPINGS; mapping++) {
        if (address - mapping->start < mapping->size && mapping->devices >> device() & 1) return;
    }
    raise_fault(ILLEGAL_ADDRESS);
}

static void take_order_to_dump(void) {
    static int pipe;
    char order;
    if (!getenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP")) return;
    const char *path = with_process_id("CUDA_COREDUMP_PIPE");
    if (!pipe && mkfifo(path, 0600) == 0) pipe = open(path, O_RDONLY | O_NONBLOCK);
    if (read(pipe, &order, 1) == 1) dump_and_abort();
}

// Work ends only when somebody asks after it for the second time.
int cuEventCreate(int **questions) { return *questions = calloc(1, sizeof(int)), 0; }
int cuEventQuery(int *questions) { return ++*questions < 2 ? NOT_READY : fault; }
int cuEventRecord() { return 0; }
int cuEventDestroy_v2() { return 0; }
int cuStreamGetCtx(void *stream, char **context) { return *context = contexts + device(), 0; }

int cuThreadExchangeStreamCaptureMode(int *mode) {
    static __thread int current;
    int before = current;
    return current = *mode, *mode = before, 0;
}

// The address is the second word of the resource.
int cuTexObjectCreate(void *texture, const uint64_t *resource) {
    return resource[1] % 512 ? INVALID_VALUE : 0;
}

int cuStreamQuery() {
    if (is_spinning) take_order_to_dump();
    return is_spinning ? NOT_READY : fault;
}

int cuDeviceGetDefaultMemPool(char **pool, int device) { return *pool = contexts + device, 0; }
int cuDeviceGetMemPool(char **pool, int device) { return *pool = contexts + device, 0; }
int cuCtxEnablePeerAccess() { return 0; }
int cuDevicePrimaryCtxReset_v2() { return 0; }
int cuMemGetAddressRange_v2() { return 0; }

// The guard has to answer these by itself.
int cuMemAllocPitch_v2() { return NOT_SUPPORTED; }
int cuMemAllocAsync() { return NOT_SUPPORTED; }
int cuMemFreeAsync() { return NOT_SUPPORTED; }
int cuIpcGetMemHandle() { return NOT_SUPPORTED; }
int cuIpcOpenMemHandle_v2() { return NOT_SUPPORTED; }
int cuIpcCloseMemHandle() { return NOT_SUPPORTED; }
