#include "backends/host/kernel/clock.h"

#include "base/size.h"

#define BYTES_MAX (2 * XR_GIB)

/*
 * A clock is a Patricia tree, and is named by the index of its root plus one. A key is the bits that the
 * agents below have in common, and then a 1. So the lowest bit of a branch's key is the one that it tests.
 */
typedef struct xr_clock_node {
    uint64_t key;
    xr_clock halves[2]; /* of a branch */
    uint32_t step;      /* of a leaf */
    uint32_t ticks;
    xr_clock partner, joined; /* its latest join: threads tend to learn the same things one after the other */
} node;

static node node_of(const xr_clocks *clocks, xr_clock clock)
{
    return clock == 0 ? (node){0} : clocks->nodes.items[clock - 1];
}

static xr_clock add(xr_clocks *clocks, node made)
{
    if (clocks->status == XRUN_OK)
        clocks->status = clocks->nodes.count < BYTES_MAX / sizeof(node)
                             ? XR_VECTOR_RESERVE(&clocks->nodes, 1)
                             : xr_fail(XRUN_ERROR_MEMORY,
                                       "checking the kernel's synchronisation would take more than %s: "
                                       "launch fewer threads, or use --no-check",
                                       xr_size_format(BYTES_MAX).text);
    if (clocks->status != XRUN_OK)
        return 0;
    XR_VECTOR_PUSH(&clocks->nodes, made);
    return (xr_clock)clocks->nodes.count;
}

static xr_clock add_branch(xr_clocks *clocks, uint64_t key, xr_clock low, xr_clock high)
{
    return add(clocks,
               (node){key, {low, high}, .ticks = xr_clock_ticks(clocks, low) + xr_clock_ticks(clocks, high)});
}

/* Gives one of the two if the other adds nothing to it. */
static xr_clock join_trees(xr_clocks *clocks, xr_clock one, xr_clock other)
{
    node a = node_of(clocks, one);
    node b = node_of(clocks, other);
    uint64_t bit = a.key & -a.key;
    if (bit < (b.key & -b.key))
        return join_trees(clocks, other, one);
    if ((a.key ^ b.key) >= 2 * bit) {
        bit = UINT64_C(1) << (63 - __builtin_clzll(a.key ^ b.key));
        return add_branch(clocks, (a.key & -bit) | bit, a.key & bit ? other : one, a.key & bit ? one : other);
    }
    if (bit == 1)
        return a.step >= b.step ? one : other;
    xr_clock added[2] = {b.halves[0], b.halves[1]};
    for (int side = 0; side < 2 && a.key != b.key; side++)
        added[side] = side == ((b.key & bit) != 0) ? other : 0;
    xr_clock low = xr_clock_join(clocks, a.halves[0], added[0]);
    xr_clock high = xr_clock_join(clocks, a.halves[1], added[1]);
    if (low == a.halves[0] && high == a.halves[1])
        return one;
    return low == b.halves[0] && high == b.halves[1] ? other : add_branch(clocks, a.key, low, high);
}

static void remember(xr_clocks *clocks, xr_clock clock, xr_clock partner, xr_clock joined)
{
    clocks->nodes.items[clock - 1].partner = partner;
    clocks->nodes.items[clock - 1].joined = joined;
}

xr_clock xr_clock_join(xr_clocks *clocks, xr_clock one, xr_clock other)
{
    if (one == 0 || other == 0 || one == other)
        return one | other;
    if (node_of(clocks, one).partner == other)
        return node_of(clocks, one).joined;
    if (node_of(clocks, other).partner == one)
        return node_of(clocks, other).joined;
    xr_clock joined = join_trees(clocks, one, other);
    remember(clocks, one, other, joined);
    remember(clocks, other, one, joined);
    return joined;
}

static node find_leaf(const xr_clocks *clocks, xr_clock clock, uint64_t agent)
{
    uint64_t key = 2 * agent + 1;
    node at = node_of(clocks, clock);
    while (at.halves[0] != 0)
        at = node_of(clocks, at.halves[(key & at.key & -at.key) != 0]);
    return at.key == key ? at : (node){.key = key};
}

xr_clock xr_clock_tick(xr_clocks *clocks, xr_clock clock, uint64_t agent, uint32_t step)
{
    node last = find_leaf(clocks, clock, agent);
    node leaf = {last.key, .step = step, .ticks = last.ticks + 1};
    return xr_clock_join(clocks, clock, add(clocks, leaf));
}

uint32_t xr_clock_step(const xr_clocks *clocks, xr_clock clock, uint64_t agent)
{
    return find_leaf(clocks, clock, agent).step;
}

uint32_t xr_clock_ticks(const xr_clocks *clocks, xr_clock clock)
{
    return node_of(clocks, clock).ticks;
}
