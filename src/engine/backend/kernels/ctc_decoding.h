/* The decoders of CTC, for one sample on one thread, shared by the GPU kernels and the CPU.
 *
 * The beam search is over prefixes, which are sequences of labels. Each has the log-probability of
 * its paths that end in a blank, and of those that end in its last label. At each step a prefix may
 * stay as it is, or grow by a label, and a heap keeps the best of these candidates. The prefixes
 * form a tree in which none occurs twice, so that one which grows into another joins it. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CTC_DECODING_H
#define RECURD_ENGINE_BACKEND_KERNELS_CTC_DECODING_H

#include "engine/backend/kernels/ctc_paths.h"

/* Prefix 0 is the empty one. -1 stands for none. */
struct ctc_prefix {
    int32_t parent, label, first_child, next_sibling;
    int32_t place; /* in the beam */
};

struct ctc_candidate {
    float total, ends_in_blank, ends_in_label;
    int32_t prefix, added; /* the label that it grows by, or -1 */
};

struct ctc_search {
    GLOBAL struct ctc_prefix *prefixes;
    GLOBAL struct ctc_candidate *beam, *heap; /* the best first, and the worst on top */
    int32_t width, prefix_count, beam_count, heap_count;
};

INLINE int64_t ctc_search_bytes(const struct ctc_params *p)
{
    return 2 * (int64_t)sizeof(struct ctc_candidate) * p->beam_width +
           (int64_t)sizeof(struct ctc_prefix) * ((int64_t)p->steps * p->beam_width + 1);
}

/* A tie goes to the older prefix, and then to the lower label. */
INLINE int ctc_is_worse(struct ctc_candidate a, struct ctc_candidate b)
{
    if (a.total != b.total)
        return a.total < b.total;
    return a.prefix != b.prefix ? a.prefix > b.prefix : a.added > b.added;
}

INLINE void ctc_replace_worst(struct ctc_search *s, struct ctc_candidate candidate)
{
    int32_t at = 0;
    for (int32_t child = 1; child < s->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < s->heap_count && ctc_is_worse(s->heap[child + 1], s->heap[child]);
        if (!ctc_is_worse(s->heap[child], candidate))
            break;
        s->heap[at] = s->heap[child];
    }
    s->heap[at] = candidate;
}

INLINE int ctc_may_enter(const struct ctc_search *s, float total)
{
    return total > -INFINITY && (s->heap_count < s->width || total >= s->heap[0].total);
}

INLINE void ctc_offer(struct ctc_search *s, struct ctc_candidate candidate)
{
    if (s->heap_count == s->width) {
        if (ctc_is_worse(s->heap[0], candidate))
            ctc_replace_worst(s, candidate);
        return;
    }
    int32_t at = s->heap_count++;
    for (; at > 0 && ctc_is_worse(candidate, s->heap[(at - 1) / 2]); at = (at - 1) / 2)
        s->heap[at] = s->heap[(at - 1) / 2];
    s->heap[at] = candidate;
}

INLINE int32_t ctc_find_child(const struct ctc_search *s, int32_t parent, int32_t label)
{
    int32_t child = s->prefixes[parent].first_child;
    while (child >= 0 && s->prefixes[child].label != label)
        child = s->prefixes[child].next_sibling;
    return child;
}

/* The same label twice needs a blank between. */
INLINE float ctc_paths_before(const struct ctc_search *s, int32_t place, int32_t label)
{
    struct ctc_candidate from = s->beam[place];
    return s->prefixes[from.prefix].label == label ? from.ends_in_blank : from.total;
}

INLINE void ctc_offer_stays(struct ctc_search *s, const GLOBAL float *scores, int32_t blank)
{
    ROLLED for (int32_t i = 0; i < s->beam_count; i++)
    {
        struct ctc_candidate stay = s->beam[i];
        struct ctc_prefix own = s->prefixes[stay.prefix];
        stay.ends_in_blank = stay.total + scores[blank];
        if (own.parent >= 0) {
            int32_t parent = s->prefixes[own.parent].place;
            float grown = parent < 0 ? -INFINITY : ctc_paths_before(s, parent, own.label);
            stay.ends_in_label =
                log_of_sum(stay.ends_in_label, grown, -INFINITY) + scores[own.label];
        }
        stay.total = log_of_sum(stay.ends_in_blank, stay.ends_in_label, -INFINITY);
        if (ctc_may_enter(s, stay.total))
            ctc_offer(s, stay);
    }
}

/* The beam is in order, so once a label is too unlikely for one prefix it is for the rest. */
INLINE void ctc_offer_label(struct ctc_search *s, int32_t label, float score)
{
    ROLLED for (int32_t i = 0; i < s->beam_count && ctc_may_enter(s, s->beam[i].total + score); i++)
    {
        float total = ctc_paths_before(s, i, label) + score;
        struct ctc_candidate grown = {total, -INFINITY, total, s->beam[i].prefix, label};
        int32_t child = ctc_find_child(s, grown.prefix, label);
        if (ctc_may_enter(s, total) && (child < 0 || s->prefixes[child].place < 0))
            ctc_offer(s, grown);
    }
}

INLINE int32_t ctc_grow(struct ctc_search *s, int32_t parent, int32_t label)
{
    int32_t child = ctc_find_child(s, parent, label);
    if (child >= 0)
        return child;
    struct ctc_prefix made = {parent, label, -1, s->prefixes[parent].first_child, -1};
    s->prefixes[s->prefix_count] = made;
    return s->prefixes[parent].first_child = s->prefix_count++;
}

/* Empties the heap into the beam. The better of two new prefixes is made first, so is the older. */
INLINE void ctc_renew_beam(struct ctc_search *s)
{
    for (int32_t i = 0; i < s->beam_count; i++)
        s->prefixes[s->beam[i].prefix].place = -1;
    s->beam_count = s->heap_count;
    ROLLED while (s->heap_count > 0)
    {
        struct ctc_candidate worst = s->heap[0];
        ctc_replace_worst(s, s->heap[--s->heap_count]);
        s->beam[s->heap_count] = worst;
    }
    ROLLED for (int32_t i = 0; i < s->beam_count; i++)
    {
        if (s->beam[i].added >= 0)
            s->beam[i].prefix = ctc_grow(s, s->beam[i].prefix, s->beam[i].added);
        s->beam[i].added = -1;
        s->prefixes[s->beam[i].prefix].place = i;
    }
}

INLINE void ctc_write_prefix(const struct ctc_search *s, int32_t prefix, GLOBAL int32_t *path)
{
    int32_t length = 0;
    for (int32_t at = prefix; at > 0; at = s->prefixes[at].parent)
        length++;
    for (int32_t at = prefix; at > 0; at = s->prefixes[at].parent)
        path[--length] = s->prefixes[at].label;
}

/* From here on, the tensors are one sample's, and its paths have been filled with -1. */
INLINE void ctc_beam_search(const struct ctc_params *p, int32_t steps, const GLOBAL float *scores,
                            GLOBAL int32_t *paths, GLOBAL float *path_scores, GLOBAL char *scratch)
{
    GLOBAL struct ctc_candidate *beam = (GLOBAL struct ctc_candidate *)scratch;
    struct ctc_search s = {(GLOBAL struct ctc_prefix *)(beam + 2 * (int64_t)p->beam_width),
                           beam,
                           beam + p->beam_width,
                           p->beam_width,
                           1,
                           1,
                           0};
    struct ctc_prefix empty = {-1, -1, -1, -1, 0};
    struct ctc_candidate start = {0.0f, 0.0f, -INFINITY, 0, -1};
    s.prefixes[0] = empty;
    beam[0] = start;
    ROLLED for (int32_t step = 0; step < steps; step++, scores += p->classes)
    {
        ctc_offer_stays(&s, scores, p->blank);
        ROLLED for (int32_t label = 0; label < p->classes; label++) if (label != p->blank)
            ctc_offer_label(&s, label, scores[label]);
        ctc_renew_beam(&s);
    }
    for (int32_t i = 0; i < p->paths; i++) {
        if (paths && i < s.beam_count)
            ctc_write_prefix(&s, beam[i].prefix, paths + (int64_t)i * p->steps);
        /* Only a NaN among the scores empties the beam. */
        if (path_scores)
            path_scores[i] = i < s.beam_count ? beam[i].total : (s.beam_count ? -INFINITY : NAN);
    }
}

INLINE void ctc_collapse(const struct ctc_params *p, int32_t steps, const GLOBAL float *largest,
                         const GLOBAL int32_t *classes, GLOBAL int32_t *path, GLOBAL float *score)
{
    struct ctc_sum sum = {0.0f, 0.0f};
    for (int32_t step = 0, length = 0; step < steps; step++) {
        ctc_add(&sum, -largest[step]);
        if (path && classes[step] != p->blank &&
            (p->keeps_repeats || step == 0 || classes[step] != classes[step - 1]))
            path[length++] = classes[step];
    }
    if (score)
        *score = sum.total;
}

/* The tensors are those of the whole batch, and `scratch` is the sample's own. */
INLINE void ctc_decode_sample(const struct ctc_params *p, int64_t sample, GLOBAL int32_t *paths,
                              GLOBAL float *path_scores, const GLOBAL float *scores,
                              const GLOBAL struct ctc_sizes *sizes, const GLOBAL int32_t *classes,
                              GLOBAL char *scratch)
{
    int64_t first_step = sample * p->steps;
    if (paths)
        paths += first_step * p->paths;
    if (path_scores)
        path_scores += sample * p->paths;
    for (int64_t i = 0; paths && i < (int64_t)p->paths * p->steps; i++)
        paths[i] = -1;
    if (p->pass == CTC_GREEDY)
        ctc_collapse(p, sizes[sample].steps, scores + first_step, classes + first_step, paths,
                     path_scores);
    else
        ctc_beam_search(p, sizes[sample].steps, scores + first_step * p->classes, paths,
                        path_scores, scratch);
}

#endif
