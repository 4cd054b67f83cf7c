// Hands out the addresses at which blocks are mapped, and keeps those of freed blocks unused.
//
// The driver takes longer for a reservation the more of them there are. With one for each block,
// that costs more than all else that the guard does. So addresses are reserved in large pieces, and
// cut into plots. A plot has room for a power of two of bytes, with a gap on each side.
#include "guard.h"

// This much stays unmapped on each side of a block.
#define GAP (32ull << 20)
#define RESERVATION_SIZE (16ull << 30)
// A freed plot stays unused until the freed plots of its size exceed one of these two limits.
// Without the limit in bytes, huge buffers would use up the addresses that the program needs.
#define QUARANTINE_PLOTS 4096
#define QUARANTINE_SIZE (1ull << 40)

struct plot {
    uint64_t start;
    struct plot *next;
};

// There is one queue for each power of two. Its oldest plot comes first.
static PER_PROCESS struct queue {
    struct plot *first, *last;
    uint64_t length;
} freed_plots[64];
static PER_PROCESS struct plot *spare_plots;

// What is left of the newest reservation.
static PER_PROCESS uint64_t unused_start, unused_size;

// The exponent of the smallest power of two that holds a block of this size.
static unsigned power_for(uint64_t mapped_size) {
    return 64 - __builtin_clzll(mapped_size - 1);
}

static uint64_t plot_size(unsigned power) {
    return GAP + (1ull << power) + GAP;
}

// Gives the start of a plot that has been unused for long enough, or 0. Needs the lock.
static uint64_t take_freed_plot(unsigned power) {
    struct queue *queue = &freed_plots[power];
    bool is_full = queue->length > QUARANTINE_PLOTS ||
                   queue->length > QUARANTINE_SIZE / plot_size(power);
    if (!is_full) return 0;
    struct plot *plot = queue->first;
    queue->first = plot->next;
    queue->length--;
    plot->next = spare_plots;
    spare_plots = plot;
    return plot->start;
}

// Gives the start of a new plot, or 0 if the reservation has no room for it. Needs the lock.
static uint64_t cut_plot(uint64_t size) {
    if (size > unused_size) return 0;
    unused_start += size;
    unused_size -= size;
    return unused_start - size;
}

// Makes a new reservation that starts with a plot of this size.
static int reserve_plot(uint64_t *start, uint64_t size) {
    uint64_t reserved_size = size > RESERVATION_SIZE ? size : RESERVATION_SIZE;
    int result = guard_driver.cuMemAddressReserve(start, reserved_size, SMALLEST_PAGE, 0, 0);
    if (result != CUDA_SUCCESS) return result;
    lock();
    if (reserved_size - size > unused_size) {
        unused_start = *start + size;
        unused_size = reserved_size - size;
    }
    unlock();
    return result;
}

// Sets the address at which the block's pages are to be mapped.
int take_addresses(struct block *block) {
    unsigned power = power_for(block->mapped_size);
    lock();
    uint64_t start = take_freed_plot(power);
    if (!start) start = cut_plot(plot_size(power));
    unlock();
    int result = start ? CUDA_SUCCESS : reserve_plot(&start, plot_size(power));
    if (result == CUDA_SUCCESS) block->mapped = start + GAP;
    return result;
}

// The block's pages must not be mapped any more.
void return_addresses(const struct block *block) {
    struct queue *queue = &freed_plots[power_for(block->mapped_size)];
    lock();
    struct plot *plot = spare_plots ? spare_plots : keep_zeros(sizeof *plot);
    if (plot) {
        spare_plots = plot->next;
        *plot = (struct plot){.start = block->mapped - GAP};
        *(queue->first ? &queue->last->next : &queue->first) = plot;
        queue->last = plot;
        queue->length++;
    }
    unlock();
}
