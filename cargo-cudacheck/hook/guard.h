// The guard serves the program's allocations from pages of its own, with unmapped addresses on both
// sides, and unmaps them when they are freed. An access that misses a buffer then faults at once.
//
// Its handlers stand between the other handlers and the driver, so the trace records a guarded
// buffer like any other. No sanitizer runs beside it, so it may make driver calls that fail.
#pragma once
#include "driver.h"

enum {
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_INVALID_HANDLE = 400,
};

enum { MAX_GUARDED_DEVICES = 64 };

// No GPU maps less than this at once, so no two blocks share a stretch of this size.
enum { SMALLEST_PAGE = 2 << 20 };

// `CUmemLocation`
enum { LOCATION_DEVICE = 1 };
struct location {
    int type;
    int id;
};

// `CUmemAccessDesc`
struct access {
    struct location location;
    int flags;
};

// `CUmemAllocationProp`
enum { HANDLE_FILE_DESCRIPTOR = 1 };
struct page_properties {
    int type;
    int handle_types;
    struct location location;
    void *windows_attributes;
    unsigned char compression;
    unsigned char suits_network_cards;
    unsigned char unused[6];
};

// The functions of the driver that only the guard calls.
#define EACH_GUARD_FUNCTION(F)                                                                 \
    F(cuCtxGetCurrent, uintptr_t *context)                                                     \
    F(cuDeviceGetDefaultMemPool, uintptr_t *pool, int device)                                  \
    F(cuDeviceGetMemPool, uintptr_t *pool, int device)                                         \
    F(cuDeviceTotalMem_v2, size_t *size, int device)                                           \
    F(cuEventCreate, uintptr_t *event, unsigned flags)                                         \
    F(cuEventDestroy_v2, uintptr_t event)                                                      \
    F(cuEventQuery, uintptr_t event)                                                           \
    F(cuEventRecord, uintptr_t event, uintptr_t stream)                                        \
    F(cuMemAddressReserve, uint64_t *address, size_t size, size_t alignment, uint64_t wanted,  \
      uint64_t flags)                                                                          \
    F(cuMemCreate, uint64_t *pages, size_t size, const struct page_properties *, uint64_t flags) \
    F(cuMemExportToShareableHandle, int *file, uint64_t pages, int type, uint64_t flags)       \
    F(cuMemGetAllocationGranularity, size_t *size, const struct page_properties *, int option) \
    F(cuMemImportFromShareableHandle, uint64_t *pages, uintptr_t file, int type)               \
    F(cuMemMap, uint64_t address, size_t size, size_t offset, uint64_t pages, uint64_t flags)  \
    F(cuMemRelease, uint64_t pages)                                                            \
    F(cuMemSetAccess, uint64_t address, size_t size, const struct access *, size_t count)      \
    F(cuMemUnmap, uint64_t address, size_t size)                                               \
    F(cuStreamGetCtx, uintptr_t stream, uintptr_t *context)                                    \
    F(cuStreamQuery, uintptr_t stream)                                                         \
    F(cuThreadExchangeStreamCaptureMode, int *mode)

// If the driver lacks any of them, no allocation is guarded.
struct guard_driver {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
    EACH_GUARD_FUNCTION(DECLARE)
#undef DECLARE
    bool is_whole;
};
extern struct guard_driver guard_driver;

// guard.c: the settings, and the counts in the trace.

struct guard_settings {
    bool is_at_start;    // Buffers start where their pages do. Otherwise they end where those do.
    uint64_t alignment;  // It is a power of two.
    uint64_t waste_share;  // At most one part in this many of a GPU's memory is spent on guarding.
    bool is_stepwise;      // Each kernel is waited for as soon as it is launched.
    char dump_pipe[PATH_MAX];  // The start of the path at which the driver takes orders to dump.
    char replacements[PATH_MAX];  // The folder with modules to load in place of the program's.
};
extern struct guard_settings guard_settings;

struct guard_record *guard_counts(void);
#define COUNT_ONE(field) __atomic_fetch_add(&guard_counts()->field, 1, __ATOMIC_RELAXED)
uint64_t milliseconds_now(void);
int context_device(uintptr_t context);

// guard_pages.c: the pages behind the buffers.

// One guarded buffer, and the pages that hold it.
struct block {
    uint64_t address;  // The buffer, as the program knows it.
    uint64_t size;
    uint64_t mapped;  // The pages.
    uint64_t mapped_size;
    uint64_t pages;     // The driver's handle for them.
    uintptr_t context;  // It is 0 if the buffer has outlived its context.
    int device;
    uintptr_t pool;    // The pool from which a stream-ordered buffer was asked for, or 0.
    bool is_imported;  // Another process owns the pages.
    // For a buffer that was freed in stream order, the event after which it can be unmapped.
    uintptr_t freed_event;
    uint64_t waste;  // What it counts against the memory that guarding may cost.
    struct block *previous, *next;
};

enum placing { PLACED, CANNOT_PLACE, NO_ROOM };
enum placing place_block(struct block *block);
int map_pages(struct block *block);
bool find_block(uint64_t address, struct block *copy);
struct block *take_block(uint64_t address);
struct block *take_block_of_context(uintptr_t context);
void count_as_waste(struct block *block);
void unmap_block(struct block *block);
void open_to_peer(int owner, int peer);

// guard_addresses.c: where the pages are mapped.

int take_addresses(struct block *block);
void return_addresses(const struct block *block);

// guard_memory.c: allocations and frees.

int free_block(struct block *block);

// guard_streams.c: frees in stream order.

enum patience { DO_NOT_WAIT, WAIT };
int free_after_stream(struct block *block, uintptr_t stream);
bool unmap_freed_blocks(enum patience patience);
bool is_freed_in_stream_order(uint64_t address);
void drop_freed_blocks_of(uintptr_t context);

// guard_contexts.c

int wait_for_users(const struct block *block);

// guard_queries.c

void count_in_pool(const struct block *block, int64_t change);

// guard_steps.c

int poll_until_ready(int (*query)(uintptr_t), uintptr_t handle, unsigned most_seconds);

extern const struct wrapped guarded_memory_calls[], guarded_context_calls[], guarded_query_calls[],
    guarded_sharing_calls[];
