/* A heap for a device's memory. It is one range of addresses, in which a request of n bytes,
 * rounded up to MEMORY_ALIGNMENT, takes the first gap that is large enough. Nothing is ever moved.
 *
 * With the driver's virtual memory, the range is up to three times the cap, and has no memory
 * behind it at first. With pages of P bytes, a request at offset a lies on the pages
 *
 *     floor(a / P) .. ceil((a + n) / P) - 1
 *
 * Each page counts the requests that lie on it, and is mapped only while that count is above 0. So
 * gaps cost addresses but no memory. GROWTH_GROW creates and destroys pages as it maps and unmaps
 * them. GROWTH_RESERVE creates the cap's worth at the start, and reuses them.
 *
 * Without virtual memory, GROWTH_RESERVE lays the range over plain allocations, each as large as
 * the device allows, and no request crosses from one to the next. GROWTH_GROW then has no heap. A
 * request that finds no gap, or whose pages cannot be mapped, gets a plain allocation of its own.
 */
#include "memory/growth.h"

#include "base/log.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

struct extent {
    size_t offset, bytes;
    struct extent *next;
};

struct page {
    uint64_t handle;
    uint32_t users;
};

struct heap {
    enum growth growth;
    void **buffers; /* each has `buffer_bytes` of the range; with paging there is one */
    size_t range_bytes, buffer_bytes, buffer_count;
    struct extent *extents; /* in order of offset */
    struct page *pages;     /* one for each place in the range; NULL without paging */
    uint64_t *spares;       /* reserved pages that are not mapped */
    size_t spare_count;
};

static bool has_room(struct device_memory *memory, size_t bytes, struct error *error)
{
    return bytes == 0 || !memory->check_room || memory->check_room(memory, bytes, error);
}

static void retire_page(struct device_memory *memory, uint64_t handle)
{
    if (memory->heap->growth == GROWTH_RESERVE)
        memory->heap->spares[memory->heap->spare_count++] = handle;
    else
        memory->paging->destroy_page(memory, handle);
}

static struct span page_span(const struct device_memory *memory, size_t index)
{
    return (struct span){memory->heap->buffers[0], index * memory->page_bytes};
}

static void leave_pages(struct device_memory *memory, size_t first, size_t end)
{
    for (size_t index = first; index < end; index++) {
        struct page *page = &memory->heap->pages[index];
        if (--page->users > 0)
            continue;
        memory->paging->unmap_page(memory, page_span(memory, index));
        retire_page(memory, page->handle);
    }
}

static bool enter_page(struct device_memory *memory, size_t index, struct error *error)
{
    struct heap *heap = memory->heap;
    struct page *page = &heap->pages[index];
    if (page->users == 0) {
        if (heap->spare_count > 0)
            page->handle = heap->spares[--heap->spare_count];
        else if (!memory->paging->create_page(memory, &page->handle, error))
            return false;
        if (!memory->paging->map_page(memory, page_span(memory, index), page->handle, error)) {
            retire_page(memory, page->handle);
            return false;
        }
    }
    page->users++;
    memory->pages_used++;
    return true;
}

static size_t pages_to_create(const struct device_memory *memory, struct extent extent)
{
    size_t first = extent.offset / memory->page_bytes, unmapped = 0;
    size_t end = DIVIDE_UP(extent.offset + extent.bytes, memory->page_bytes);
    for (size_t index = first; index < end; index++)
        unmapped += memory->heap->pages[index].users == 0;
    return unmapped - LESSER(unmapped, memory->heap->spare_count);
}

static bool enter_pages(struct device_memory *memory, struct extent extent, struct error *error)
{
    size_t first = extent.offset / memory->page_bytes;
    size_t end = DIVIDE_UP(extent.offset + extent.bytes, memory->page_bytes);
    for (size_t index = first; index < end; index++) {
        if (!enter_page(memory, index, error)) {
            leave_pages(memory, first, index);
            return false;
        }
    }
    return true;
}

static bool take_plainly(struct device_memory *memory, size_t bytes, struct span *span,
                         struct error *error)
{
    void *buffer = has_room(memory, bytes, error) ? memory->allocate(memory, bytes, error) : NULL;
    *span = (struct span){buffer, 0};
    return buffer != NULL;
}

static bool take_instead_of_pages(struct device_memory *memory, size_t bytes, struct span *span,
                                  const struct error *cause, struct error *error)
{
    if (!take_plainly(memory, bytes, span, error))
        return false;
    if (memory->paging_failure.code == ERROR_NONE)
        log_line(LOG_WARNING, "Plain allocations are used where virtual memory fails: %s.",
                 cause->statement);
    memory->paging_failure = *cause;
    return true;
}

static bool take(struct device_memory *memory, size_t bytes, struct span *span, struct error *error)
{
    struct heap *heap = memory->heap;
    struct extent wanted = {.bytes = ROUND_UP(bytes, MEMORY_ALIGNMENT)};
    struct extent **link = heap ? &heap->extents : NULL;
    for (; link && *link && (*link)->offset < wanted.offset + wanted.bytes; link = &(*link)->next)
        wanted.offset = GREATER(wanted.offset, within_one_buffer((*link)->offset + (*link)->bytes,
                                                                 wanted.bytes, heap->buffer_bytes));
    /* What the ledger has admitted is not refused merely because the range has no gap for it. */
    if (!heap || wanted.offset + wanted.bytes > heap->range_bytes)
        return take_plainly(memory, bytes, span, error);
    if (heap->pages &&
        !has_room(memory, pages_to_create(memory, wanted) * memory->page_bytes, error))
        return false;
    struct extent *extent = malloc(sizeof *extent);
    if (!extent)
        return FAIL_OUT_OF_MEMORY(error);
    struct error cause;
    if (heap->pages && !enter_pages(memory, wanted, &cause)) {
        free(extent);
        return take_instead_of_pages(memory, bytes, span, &cause, error);
    }
    wanted.next = *link;
    *extent = wanted;
    *link = extent;
    *span = (struct span){heap->buffers[wanted.offset / heap->buffer_bytes],
                          wanted.offset % heap->buffer_bytes};
    return true;
}

bool growth_take(struct device_memory *memory, size_t bytes, struct span *span, struct error *error)
{
    bool ok = take(memory, bytes, span, error);
    memory->taken_bytes += ok ? bytes : 0;
    return ok;
}

void growth_give_back(struct device_memory *memory, struct span span, size_t bytes)
{
    memory->taken_bytes -= bytes;
    struct heap *heap = memory->heap;
    size_t index = 0;
    while (heap && index < heap->buffer_count && heap->buffers[index] != span.buffer)
        index++;
    bool is_in_heap = heap && index < heap->buffer_count;
    if (memory->wipe)
        memory->wipe(memory, span, bytes);
    else if (memory->is_host && is_in_heap)
        memset((char *)span.buffer + span.offset, 0, bytes);
    if (!is_in_heap) {
        memory->release(memory, span.buffer, bytes);
        return;
    }
    struct extent **link = &heap->extents;
    while ((*link)->offset != index * heap->buffer_bytes + span.offset)
        link = &(*link)->next;
    struct extent *extent = *link;
    if (heap->pages)
        leave_pages(memory, extent->offset / memory->page_bytes,
                    DIVIDE_UP(extent->offset + extent->bytes, memory->page_bytes));
    *link = extent->next;
    free(extent);
}

bool growth_takes_host_memory(const struct device_memory *memory)
{
    return (memory->is_host || memory->shares_host_memory) &&
           !(memory->heap && memory->heap->growth == GROWTH_RESERVE);
}

static bool start_paging(struct device_memory *memory, size_t cap_bytes, struct error *error)
{
    struct heap *heap = memory->heap;
    size_t cap_pages = DIVIDE_UP(cap_bytes, memory->page_bytes), places = 3 * cap_pages;
    heap->buffers = (void **)calloc(1, sizeof *heap->buffers);
    heap->pages = calloc(places, sizeof *heap->pages);
    heap->spares = calloc(places, sizeof *heap->spares);
    if (!heap->buffers || !heap->pages || !heap->spares)
        return FAIL_OUT_OF_MEMORY(error);
    /* Addresses beyond the cap leave room for gaps, but a driver may have few to give. */
    for (; !heap->buffers[0] && places >= cap_pages; places -= cap_pages) {
        heap->buffer_bytes = heap->range_bytes = places * memory->page_bytes;
        heap->buffers[0] = memory->paging->reserve_range(memory, heap->range_bytes, error);
    }
    if (!heap->buffers[0])
        return false;
    heap->buffer_count = 1;
    while (heap->growth == GROWTH_RESERVE && heap->spare_count < cap_pages) {
        if (!memory->paging->create_page(memory, &heap->spares[heap->spare_count], error))
            return false;
        heap->spare_count++;
    }
    return true;
}

static size_t buffer_length(const struct heap *heap, size_t index)
{
    return LESSER(heap->buffer_bytes, heap->range_bytes - index * heap->buffer_bytes);
}

static bool start_in_buffers(struct device_memory *memory, size_t cap_bytes, struct error *error)
{
    struct heap *heap = memory->heap;
    heap->range_bytes = ROUND_UP(cap_bytes, MEMORY_ALIGNMENT);
    heap->buffer_bytes = memory->max_buffer_bytes;
    size_t count = DIVIDE_UP(heap->range_bytes, heap->buffer_bytes);
    heap->buffers = (void **)calloc(count, sizeof *heap->buffers);
    if (!heap->buffers)
        return FAIL_OUT_OF_MEMORY(error);
    for (; heap->buffer_count < count; heap->buffer_count++) {
        size_t bytes = buffer_length(heap, heap->buffer_count);
        void *buffer = heap->buffers[heap->buffer_count] = memory->allocate(memory, bytes, error);
        if (!buffer)
            return false;
        /* The system gives host memory only as it is written. */
        for (size_t at = 0; memory->is_host && at < bytes; at += 4 * KIB)
            ((volatile char *)buffer)[at] = 0;
    }
    return true;
}

bool growth_start(struct device_memory *memory, enum growth growth, size_t cap_bytes,
                  struct error *error)
{
    if (growth == GROWTH_GROW && !memory->paging)
        return true;
    memory->heap = calloc(1, sizeof *memory->heap);
    if (!memory->heap)
        return FAIL_OUT_OF_MEMORY(error);
    memory->heap->growth = growth;
    if (memory->paging ? start_paging(memory, cap_bytes, error)
                       : start_in_buffers(memory, cap_bytes, error))
        return true;
    growth_stop(memory);
    return false;
}

void growth_stop(struct device_memory *memory)
{
    struct heap *heap = memory->heap;
    if (!heap)
        return;
    if (memory->paging) {
        for (size_t i = 0; i < heap->spare_count; i++)
            memory->paging->destroy_page(memory, heap->spares[i]);
        if (heap->buffer_count > 0)
            memory->paging->free_range(memory, heap->buffers[0], heap->range_bytes);
    } else {
        for (size_t i = 0; i < heap->buffer_count; i++)
            memory->release(memory, heap->buffers[i], buffer_length(heap, i));
    }
    free((void *)heap->buffers);
    free(heap->pages);
    free(heap->spares);
    free(heap);
    memory->heap = NULL;
}
