#include "trace/summary/stragglers.h"

#include "base/clock.h"
#include "base/search.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>

/* How far a rank that is usually last, another rank, or several must stand out. The more easily by chance,
 * the further. */
enum { LEAD_OF_HABITUAL = 2, LEAD_OF_ONE = 3, LEAD_OF_SEVERAL = 4 };

/* Less than this is jitter. A rank that is last in four fifths of ten or more calls needs only the second. */
static const double least_charge = 10 * XR_MILLISECOND, least_habitual_charge = XR_MILLISECOND;

/* So is one delay of up to a few of the scheduler's slices among many calls. */
static const double longest_hiccup = 50 * XR_MILLISECOND;

/* A rank is slow step after step if it causes this many more delays than LEAD_OF_ONE times another's. */
enum { REPEATS_MIN = 8 };

/* Most ranks are called slow only if that takes this much of the job's time. */
static const double least_share_of_most = 0.2;

/* Those that are present. */
typedef struct {
    xr_rank_waits *items[XR_TRACE_RANKS_MAX];
    uint32_t repeats[XR_TRACE_RANKS_MAX];
    int count;
} rank_list;

static bool has_many_calls(const xr_rank_waits *rank)
{
    return rank->matched_calls >= 10;
}

static bool is_habitual(const xr_rank_waits *rank)
{
    return has_many_calls(rank) && 5 * rank->last_arrivals >= 4 * rank->matched_calls;
}

static bool is_more_than_jitter(const xr_rank_waits *rank)
{
    double hiccup = has_many_calls(rank) && rank->late.largest < longest_hiccup ? rank->late.largest : 0;
    return rank->late.sum - hiccup >= (is_habitual(rank) ? least_habitual_charge : least_charge);
}

static int worst_first(const void *first, const void *second)
{
    const xr_rank_waits *const *a = first;
    const xr_rank_waits *const *b = second;
    return XR_COMPARE((*b)->late.sum, (*a)->late.sum);
}

/* Some rank is always last. Stragglers are the fewest, and at most half, that cost far more than the rest. */
static void mark_costliest(xr_rank_waits **ranks, int count)
{
    qsort((void *)ranks, (size_t)count, sizeof(xr_rank_waits *), worst_first);
    for (int taken = 1; 2 * taken <= count && is_more_than_jitter(ranks[taken - 1]); taken++) {
        int lead = taken > 1 ? LEAD_OF_SEVERAL : is_habitual(ranks[0]) ? LEAD_OF_HABITUAL : LEAD_OF_ONE;
        if (ranks[taken - 1]->late.sum >= lead * ranks[taken]->late.sum) {
            while (taken > 0)
                ranks[--taken]->is_straggler = true;
            return;
        }
    }
}

static int most_first(const void *a, const void *b)
{
    return XR_COMPARE(*(const uint32_t *)b, *(const uint32_t *)a);
}

/* The number of repeats that sets the fewest ranks, up to `most`, far apart from the rest. 0 if none does. */
static uint32_t find_repeats_cut(rank_list *ranks, int most)
{
    qsort(ranks->repeats, (size_t)ranks->count, sizeof(uint32_t), most_first);
    for (int taken = 1; taken <= most; taken++) {
        if (ranks->repeats[taken - 1] >= REPEATS_MIN + (uint64_t)LEAD_OF_ONE * ranks->repeats[taken])
            return ranks->repeats[taken - 1];
    }
    return 0;
}

/* Counts delays instead of adding them up, so that another rank's warm-up or checkpoint hides nothing. */
static void mark_repeaters(rank_list *ranks, int most, double least_sum)
{
    for (int length = 0; length < XR_DELAY_LENGTHS; length++) {
        for (int i = 0; i < ranks->count; i++)
            ranks->repeats[i] = ranks->items[i]->late.counts[length];
        uint32_t cut = find_repeats_cut(ranks, most);
        for (int i = 0; i < ranks->count && cut != 0; i++) {
            const xr_delays *late = &ranks->items[i]->late;
            ranks->items[i]->is_straggler |=
                late->counts[length] >= cut && late->sum - late->largest >= least_sum;
        }
    }
}

static int count_stragglers(const rank_list *ranks)
{
    int count = 0;
    for (int i = 0; i < ranks->count; i++)
        count += ranks->items[i]->is_straggler;
    return count;
}

static void swap_measures(rank_list *ranks)
{
    for (int i = 0; i < ranks->count; i++) {
        xr_delays late = ranks->items[i]->late;
        ranks->items[i]->late = ranks->items[i]->behind;
        ranks->items[i]->behind = late;
    }
}

/* Returns how many there are. */
static int mark_stragglers(rank_list *ranks, double span)
{
    mark_costliest(ranks->items, ranks->count);
    mark_repeaters(ranks, ranks->count / 2, longest_hiccup);
    int found = count_stragglers(ranks);
    if (found != 0)
        return found;
    /* If most ranks are slow then so is the middle one, and they are charged from the first instead. */
    swap_measures(ranks);
    mark_repeaters(ranks, ranks->count - 1, fmax(longest_hiccup, least_share_of_most * span));
    found = count_stragglers(ranks);
    if (found == 0)
        swap_measures(ranks);
    return found;
}

static void explain_gaps(const xr_waits *waits, int rank_count, uint64_t failed_calls, xr_text *doubt)
{
    if (waits->widest > rank_count)
        xr_text_add(doubt, "the trace has %d of at least %d ranks", rank_count, waits->widest);
    else if (failed_calls != 0)
        xr_text_add(doubt, "%" PRIu64 " calls failed; `xrun trace hang` follows those", failed_calls);
    else if (waits->unplaced != 0)
        xr_text_add(doubt, "%" PRIu64 " of %" PRIu64 " calls do not say which ranks they were made with",
                    waits->unplaced, waits->parts);
    else if (waits->skewed > waits->unmatched)
        xr_text_add(doubt,
                    "%" PRIu64 " of %" PRIu64 " calls end on one rank before they begin on another, so the "
                    "ranks' clocks differ, or their files cover different calls",
                    waits->skewed, waits->parts);
    else
        xr_text_add(doubt, "%" PRIu64 " of %" PRIu64 " calls have no measured time, or none on some peer",
                    waits->unmatched, waits->parts);
}

xrun_status xr_stragglers_find(xr_waits *waits, uint64_t dropped_events, uint64_t failed_calls,
                               xr_straggler_verdict *verdict)
{
    rank_list *ranks = calloc(1, sizeof(*ranks));
    if (ranks == NULL)
        return xr_out_of_memory();
    for (int rank = 0; rank < XR_TRACE_RANKS_MAX; rank++) {
        if (waits->ranks[rank].is_present)
            ranks->items[ranks->count++] = &waits->ranks[rank];
    }
    int found = mark_stragglers(ranks, waits->span);

    /* Naming a rank takes most of the calls. Clearing them all takes every one, and every rank. */
    bool lacks_ranks = waits->widest > ranks->count;
    uint64_t gaps = waits->unmatched + waits->skewed;
    uint64_t gaps_allowed = found == 0 || lacks_ranks ? 0 : waits->parts / 2;
    xr_text doubt = xr_text_over(verdict->doubt, sizeof(verdict->doubt));
    if (waits->repeated != 0)
        xr_text_add(&doubt, "%" PRIu64 " calls are counted twice: a file was given twice, or with a copy",
                    waits->repeated);
    else if (dropped_events != 0)
        xr_text_add(&doubt, "%" PRIu64 " earlier events were dropped; XRUN_TRACE_EVENTS keeps more",
                    dropped_events);
    else if (gaps > gaps_allowed || (lacks_ranks && found == 0))
        explain_gaps(waits, ranks->count, failed_calls, &doubt);
    else if (3 * found > 2 * ranks->count)
        xr_text_add(&doubt, "%d of %d ranks keep the rest waiting: they are slow, or the rest have less work",
                    found, ranks->count);
    for (int i = 0; i < ranks->count && doubt.length != 0; i++)
        ranks->items[i]->is_straggler = false;
    free(ranks);
    return XRUN_OK;
}
