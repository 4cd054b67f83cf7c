// Maps and unmaps the pages behind guarded buffers, and knows which buffer an address belongs to.
#include "guard.h"

// What the driver's own allocations are aligned to. Textures need all of it.
enum { DRIVER_ALIGNMENT = 512 };

static PER_PROCESS struct device {
    bool is_known;
    uint64_t page_size;  // It is 0 if this GPU cannot map pages.
    struct page_properties properties;
    uint64_t most_waste;
} devices[MAX_GUARDED_DEVICES];
static PER_PROCESS uint64_t waste[MAX_GUARDED_DEVICES];
// For each GPU, a bit for each other GPU that may reach its memory.
static PER_PROCESS uint64_t peers[MAX_GUARDED_DEVICES];

// The blocks that have not been freed, in a list and by the number of each of their pages.
static PER_PROCESS struct block *live_blocks;
static PER_PROCESS struct table blocks_by_page;
static PER_PROCESS struct block *spare_blocks;

static uint64_t round_up(uint64_t size, uint64_t unit) {
    return (size + unit - 1) / unit * unit;
}

static bool has_attribute(int device, int attribute) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

// Like those of `cuMemAlloc`, the pages can go to another process and to a network card.
static struct device examine(int number) {
    enum { PINNED = 1, MAPS_PAGES = 102, EXPORTS_FILES = 103, MAPS_FOR_NETWORK_CARDS = 110 };
    struct device device = {.is_known = true};
    if (!has_attribute(number, MAPS_PAGES)) return device;
    device.properties = (struct page_properties){
        .type = PINNED,
        .handle_types = has_attribute(number, EXPORTS_FILES) ? HANDLE_FILE_DESCRIPTOR : 0,
        .location = {LOCATION_DEVICE, number},
        .suits_network_cards = has_attribute(number, MAPS_FOR_NETWORK_CARDS),
    };
    size_t granularity = 0, memory = 0;
    guard_driver.cuMemGetAllocationGranularity(&granularity, &device.properties, 0);
    guard_driver.cuDeviceTotalMem_v2(&memory, number);
    if (granularity) device.page_size = round_up(SMALLEST_PAGE, granularity);
    device.most_waste = memory / guard_settings.waste_share;
    return device;
}

static struct device device_numbered(int number) {
    lock();
    struct device device = devices[number];
    unlock();
    if (device.is_known) return device;
    device = examine(number);
    lock();
    devices[number] = device;
    unlock();
    return device;
}

static int allow(uint64_t mapped, uint64_t size, int device) {
    enum { READ_AND_WRITE = 3 };
    struct access access = {{LOCATION_DEVICE, device}, READ_AND_WRITE};
    return guard_driver.cuMemSetAccess(mapped, size, &access, 1);
}

// Puts a copy of the block into the list and the table. Needs the lock.
static bool remember(const struct block *block) {
    struct block *kept = spare_blocks ? spare_blocks : keep_zeros(sizeof *kept);
    if (!kept) return false;
    spare_blocks = kept->next;
    *kept = *block;
    kept->previous = NULL;
    kept->next = live_blocks;
    if (live_blocks) live_blocks->previous = kept;
    live_blocks = kept;
    for (uint64_t at = 0; at < block->mapped_size; at += SMALLEST_PAGE) {
        table_put(&blocks_by_page, (block->mapped + at) / SMALLEST_PAGE, (uintptr_t)kept);
    }
    waste[block->device] += block->waste;
    return true;
}

// Needs the lock.
static struct block *forget(struct block *block) {
    if (block->next) block->next->previous = block->previous;
    *(block->previous ? &block->previous->next : &live_blocks) = block->next;
    for (uint64_t at = 0; at < block->mapped_size; at += SMALLEST_PAGE) {
        table_remove(&blocks_by_page, (block->mapped + at) / SMALLEST_PAGE);
    }
    return block;
}

static int open_and_remember(const struct block *block) {
    int result = allow(block->mapped, block->mapped_size, block->device);
    if (result != CUDA_SUCCESS) return result;
    lock();
    bool is_kept = remember(block);
    uint64_t others = peers[block->device];
    unlock();
    if (!is_kept) return CUDA_ERROR_OUT_OF_MEMORY;
    for (; others; others &= others - 1) {
        allow(block->mapped, block->mapped_size, __builtin_ctzll(others));
    }
    return CUDA_SUCCESS;
}

// Maps the block's pages between two gaps. Its `address` comes in as an offset into the pages, and
// goes out as the buffer's address. If this fails, the pages are given back.
int map_pages(struct block *block) {
    int result = take_addresses(block);
    if (result == CUDA_SUCCESS) {
        block->address += block->mapped;
        result = guard_driver.cuMemMap(block->mapped, block->mapped_size, 0, block->pages, 0);
        if (result == CUDA_SUCCESS) {
            result = open_and_remember(block);
            if (result == CUDA_SUCCESS) return result;
            guard_driver.cuMemUnmap(block->mapped, block->mapped_size);
        }
        return_addresses(block);
    }
    guard_driver.cuMemRelease(block->pages);
    return result;
}

// Gives pages and an address to a block that has its size, its context and its device.
enum placing place_block(struct block *block) {
    struct device device = device_numbered(block->device);
    if (!device.page_size) return CANNOT_PLACE;
    if (block->size > UINT64_MAX / 2) return NO_ROOM;
    uint64_t aligned_size = round_up(block->size, guard_settings.alignment);
    block->mapped_size = round_up(aligned_size, device.page_size);
    block->address = guard_settings.is_at_start ? 0 : block->mapped_size - aligned_size;
    // The driver too gives whole pages to a buffer of more than half a page.
    block->waste = block->size <= device.page_size / 2 ? device.page_size : 0;

    uint64_t wasted = __atomic_load_n(&waste[block->device], __ATOMIC_RELAXED);
    if (block->waste && wasted + block->waste > device.most_waste) return NO_ROOM;
    int result = guard_driver.cuMemCreate(&block->pages, block->mapped_size, &device.properties, 0);
    if (result == CUDA_SUCCESS) result = map_pages(block);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return NO_ROOM;
    if (result != CUDA_SUCCESS) return CANNOT_PLACE;
    if (block->address % DRIVER_ALIGNMENT) COUNT_ONE(less_aligned);
    return PLACED;
}

// Needs the lock.
bool is_on_guarded_pages(uint64_t address) {
    return table_get(&blocks_by_page, address / SMALLEST_PAGE) != 0;
}

// Copies the live block whose pages hold the address, if there is one.
bool find_block(uint64_t address, struct block *copy) {
    lock();
    const struct block *block = (void *)table_get(&blocks_by_page, address / SMALLEST_PAGE);
    if (block) *copy = *block;
    unlock();
    return block != NULL;
}

// Takes the block whose buffer starts at the address from among the live ones, or gives null. The
// caller owns it until it calls `unmap_block`.
struct block *take_block(uint64_t address) {
    lock();
    struct block *block = (void *)table_get(&blocks_by_page, address / SMALLEST_PAGE);
    block = block && block->address == address ? forget(block) : NULL;
    unlock();
    return block;
}

// The same for any block that ends with the context. Those from a pool outlive it.
struct block *take_block_of_context(uintptr_t context) {
    lock();
    struct block *block = live_blocks;
    for (; block; block = block->next) {
        if (block->context != context) continue;
        if (!block->pool) break;
        block->context = 0;
    }
    if (block) forget(block);
    unlock();
    return block;
}

// For a block that was freed and is still mapped, whose memory the driver would have used again.
void count_as_waste(struct block *block) {
    lock();
    waste[block->device] += block->mapped_size - block->waste;
    block->waste = block->mapped_size;
    unlock();
}

// No kernel may be using the block.
void unmap_block(struct block *block) {
    guard_driver.cuMemUnmap(block->mapped, block->mapped_size);
    guard_driver.cuMemRelease(block->pages);
    return_addresses(block);
    lock();
    waste[block->device] -= block->waste;
    block->next = spare_blocks;
    spare_blocks = block;
    unlock();
}

// Finds the live block of the device that has the lowest address above that of the copy.
static bool find_next_block(int device, struct block *copy) {
    const struct block *next = NULL;
    lock();
    for (const struct block *block = live_blocks; block; block = block->next) {
        if (block->device != device || block->mapped <= copy->mapped) continue;
        if (!next || block->mapped < next->mapped) next = block;
    }
    if (next) *copy = *next;
    unlock();
    return next != NULL;
}

// Lets one GPU reach all buffers that another has or will have.
void open_to_peer(int owner, int peer) {
    if (owner < 0 || peer < 0 || peer >= MAX_GUARDED_DEVICES || owner == peer) return;
    lock();
    bool was_open = peers[owner] >> peer & 1;
    peers[owner] |= 1ull << peer;
    unlock();
    struct block block = {0};
    while (!was_open && find_next_block(owner, &block)) {
        allow(block.mapped, block.mapped_size, peer);
    }
}
