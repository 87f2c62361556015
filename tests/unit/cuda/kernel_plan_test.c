/* The kernels' plans and index maps, over seeded shapes and machines. */
#include "backends/cuda/launch/gemm/choice.h"
#include "backends/cuda/launch/kernels.h"
#include "base/size.h"
#include "support/unit.h"

#include <math.h>
#include <stdlib.h>

enum { ROUNDS = 400 };

static const int formats[][2] = {{XRUN_NVFP4, XRUN_NVFP4}, {XRUN_BF16, XRUN_NVFP4}, {XRUN_F16, XRUN_NVFP4},
                                 {XRUN_NVFP4, XR_PACKED},  {XRUN_BF16, XR_PACKED},  {XRUN_F16, XR_PACKED},
                                 {XRUN_BF16, XRUN_BF16},   {XRUN_F16, XRUN_F16},    {XRUN_E4M3, XRUN_E4M3}};

static const xr_machine hopper = {
    .ranks = 1, .blocks = 132, .has_wgmma = true, .architecture = 90, .shared_bytes = XR_HOPPER_SHARED_BYTES};
static const xr_machine ada = {.ranks = 1, .blocks = 142, .architecture = 80, .shared_bytes = 99 * 1024};
static const xr_machine blackwell = {
    .ranks = 1, .blocks = 148, .has_fp4_cores = true, .architecture = 90, .shared_bytes = 227 * 1024};

static uint32_t below(uint32_t limit)
{
    static uint64_t state = 7;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33) % limit;
}

static xr_gemm_op random_op(void)
{
    const int *format = formats[below(XR_COUNT_OF(formats))];
    return (xr_gemm_op){.m = 1 + below(below(2) ? 20 : 700),
                        .n = 8 * (uint64_t)(1 + below(1200)),
                        .k = 32 * (uint64_t)(1 + below(500)),
                        .a.format = format[0],
                        .b = {.format = format[1], .layout = (xrun_scale_layout)below(2)}};
}

static xr_machine random_team(xr_machine machine)
{
    machine.ranks = 1 + below(XR_TEAM_SIZE_MAX);
    machine.shares_gpu = machine.ranks > 1 && below(2);
    if (machine.shares_gpu)
        machine.blocks /= machine.ranks;
    return machine;
}

static void for_each_plan(xr_machine gpu, xr_gemm_kind kind,
                          void (*check)(const xr_machine *, const xr_gemm_op *, xr_gemm_config))
{
    for (int round = 0; round < ROUNDS; round++) {
        xr_gemm_config configs[XR_GEMM_CONFIGS_MAX];
        xr_machine machine = random_team(gpu);
        xr_gemm_op op = random_op();
        int count = xr_plan_configs(&machine, xr_gemm_class_of(&op), configs);
        for (int i = 0; i < count; i++)
            if (configs[i].kind == kind)
                check(&machine, &op, configs[i]);
    }
}

/* A copy must start on a multiple of its size, and its scales must be those of one row, in order. */
static void check_scales_are_aligned(const xr_gemm_operand *operand, uint64_t k, xr_scale_copy copy)
{
    if (operand->format != XRUN_NVFP4)
        return;
    uint32_t bytes = copy == XR_COPY_16_SCALES ? 16 : copy == XR_COPY_4_SCALES ? 4 : 2;
    xr_scale_strides strides = xr_scale_strides_of(operand->layout, (uint32_t)k);
    assert_int_equal(strides.per_row % bytes, 0);
    assert_int_equal(k / XR_SCALE_BLOCK % bytes, 0);
    if (bytes > 4)
        assert_int_equal(strides.per_piece, 4);
}

static void check_mma(const xr_machine *machine, const xr_gemm_op *op, xr_gemm_config config)
{
    xr_mma_plan plan = xr_plan_mma(machine, op, config);
    assert_in_range(plan.blocks, 1, xr_min(machine->blocks, plan.map.tiles));
    assert_in_range(plan.crews, 1, xr_mma_crews_max((int)config.tokens));
    assert_in_range(plan.stages, plan.crews, XR_MMA_STAGES_MAX);
    assert_in_range(plan.shared_bytes, 1, machine->shared_bytes - XR_MMA_STATIC_BYTES);
    check_scales_are_aligned(&op->a, op->k, plan.scale_copy);
    check_scales_are_aligned(&op->b, op->k, plan.scale_copy);
    if (plan.fits_mailbox)
        assert_in_range((uint64_t)plan.blocks * plan.mailbox.block_packets, op->m * op->n / 8,
                        XR_MAILBOX_PACKETS);

    /* The tiles run through the result in order, leaving no gap. */
    xr_strip_tile next = {0};
    for (uint32_t index = 0; plan.map.strips > 0 && index < plan.map.tiles; index++) {
        xr_strip_tile tile = xr_strip_tile_at(plan.map, config.tokens, index);
        assert_int_equal(tile.first_row, next.first_row);
        assert_int_equal(tile.first_token, next.first_token);
        assert_in_range(tile.rows, 8, config.rows);
        next.first_row += tile.rows;
        if (next.first_row == op->n)
            next = (xr_strip_tile){.first_token = next.first_token + config.tokens};
    }
    assert_int_equal(next.first_row, 0);
    assert_int_equal(next.first_token, xr_round_up(op->m, config.tokens));
}

static void mma_tiles_cover_the_result_and_fit_the_gpu(void **state)
{
    (void)state;
    for_each_plan(hopper, XR_GEMM_MMA, check_mma);
    for_each_plan(ada, XR_GEMM_MMA, check_mma);
}

/* The tiles cover every unit of rows once for each tile of tokens. */
static void check_tiles(const xr_tile_map *map, const xr_product *product, xr_wgmma_shape shape)
{
    uint32_t *next_row = calloc(map->token_tiles, sizeof(*next_row));
    for (uint32_t index = 0; index < map->row_tiles * map->token_tiles; index++) {
        xr_wgmma_tile tile = xr_wgmma_tile_at(map, product, index);
        assert_in_range(tile.rows, 8, shape.rows);
        assert_in_range(tile.first_token, 0, product->m - 1);
        assert_int_equal(tile.tokens, xr_min(map->width, product->m - tile.first_token));
        assert_int_equal(tile.first_row, next_row[tile.first_token / map->width]);
        next_row[tile.first_token / map->width] += tile.rows;
    }
    for (uint32_t i = 0; i < xr_divide_up(product->m, map->width); i++)
        assert_int_equal(next_row[i], product->n);
    free(next_row);
}

/* Follows the blocks' runs through the split tiles: each step is taken once, and each packet finished once.
 */
static void check_runs(const xr_wgmma_plan *plan, const xr_product *product, xr_wgmma_shape shape)
{
    const xr_tile_map *map = &plan->map;
    uint32_t row_packets = (uint32_t)shape.rows / 8;
    xr_segment next = {map->whole_tiles, 0, 0};
    xr_share first = {0};
    uint32_t next_packet = 0;
    for (uint32_t block = 0; block < map->split_blocks; block++) {
        uint64_t letters =
            (uint64_t)map->whole_tiles / map->blocks * xr_min(product->m, map->width) * row_packets;
        for (uint32_t which = 0; which <= XR_RUN_TILES; which++, letters += plan->sums.share_packets) {
            xr_segment segment = xr_run_segment(map, xr_run_of(map, block), which);
            if (which > 0 && segment.first_step == segment.end_step)
                break;
            xr_share share = xr_share_of(map, product, row_packets, block, which);
            assert_true(which < XR_RUN_TILES && segment.first_step < segment.end_step);
            assert_true(segment.tile == next.tile && segment.first_step == next.first_step);
            if (segment.first_step == 0)
                first = (xr_share){.first_block = block, .first_which = which};
            assert_true(share.first_block == first.first_block && share.first_which == first.first_which);
            assert_int_equal(share.first_packet, next_packet);
            assert_in_range(share.packets, 0, plan->sums.share_packets);
            assert_in_range(letters + share.packets, 0, plan->sums.mailbox.block_packets);
            assert_in_range(sizeof(float) * 8 * share.packets * share.blocks * (uint32_t)shape.layers, 0,
                            xr_wgmma_has_couriers(shape) ? plan->tile_offset : plan->shared_bytes);
            next.first_step = segment.end_step;
            next_packet += share.packets;
            if (segment.end_step < map->steps)
                continue;
            assert_int_equal(share.first_block + share.blocks - 1, block);
            assert_int_equal(next_packet, share.tile.tokens * row_packets);
            next = (xr_segment){next.tile + 1, 0, 0};
            next_packet = 0;
        }
    }
    assert_int_equal(next.tile, map->row_tiles * map->token_tiles);
}

static void check_cut(const xr_machine *machine, const xr_gemm_op *op, xr_gemm_config config, xr_cut cut)
{
    xr_wgmma_plan plan = xr_plan_wgmma(machine, op, config.shape, cut);
    xr_product product = {.m = (uint32_t)op->m, .n = (uint32_t)op->n, .k = (uint32_t)op->k};
    assert_in_range(plan.map.blocks, 1, xr_min(machine->blocks, XR_EXCHANGE_BLOCKS));
    assert_in_range(plan.map.width, 1, config.tokens);
    if (!xr_uses_mma_sync(config.shape)) {
        assert_true(plan.map.width >= (uint32_t)xr_wgmma_least_width(op->b.format, config.shape));
        assert_int_equal(plan.map.width % (uint32_t)xr_wgmma_width_step(config.shape), 0);
        assert_true(plan.map.tile_units == config.rows / XR_UNIT_ROWS && plan.map.long_tiles == 0);
    }
    assert_true(op->b.format != XR_PACKED || plan.early_steps <= plan.stages);
    assert_in_range(plan.stages, 2, XR_WGMMA_STAGES_MAX);
    assert_in_range(plan.shared_bytes, 1, machine->shared_bytes - XR_WGMMA_STATIC_BYTES);
    assert_int_equal((plan.activation_bytes | plan.scale_bytes) % XR_SCRATCH_ALIGNMENT, 0);
    check_tiles(&plan.map, &product, config.shape);
    check_runs(&plan, &product, config.shape);
}

static void check_wgmma(const xr_machine *machine, const xr_gemm_op *op, xr_gemm_config config)
{
    xr_cut cuts[XR_CUTS_MAX];
    int count = xr_plan_cuts(machine, op, config.shape, cuts);
    assert_in_range(count, 1, XR_CUTS_MAX);
    for (int i = 0; i < count; i++)
        check_cut(machine, op, config, cuts[i]);
}

static void wgmma_tiles_take_every_step_once(void **state)
{
    (void)state;
    xr_machine in_a_series = hopper;
    in_a_series.repeats_launch = true;
    for_each_plan(hopper, XR_GEMM_WGMMA, check_wgmma);
    for_each_plan(in_a_series, XR_GEMM_WGMMA, check_wgmma);
}

static xr_wgmma_plan plan_packed(xr_machine machine, int a_format, uint64_t m, uint64_t k)
{
    xr_gemm_config configs[XR_GEMM_CONFIGS_MAX];
    xr_gemm_op op = {
        .m = m, .n = 8192, .k = k, .a.format = a_format, .b.format = XR_PACKED, .output = XRUN_BF16};
    int count = xr_plan_configs(&machine, xr_gemm_class_of(&op), configs);
    const xr_gemm_config *config = &configs[xr_plan_choose(&machine, &op, configs, count)];
    return xr_plan_wgmma(&machine, &op, config->shape, xr_plan_cut(&machine, &op, config));
}

static void only_a_series_of_equal_launches_shares_an_sm(void **state)
{
    (void)state;
    enum { HALF = XR_HOPPER_SHARED_BYTES / 2 };
    xr_machine machine = hopper;
    assert_true(plan_packed(machine, XRUN_BF16, 1, 4096).shared_bytes >= HALF);
    machine.repeats_launch = true;
    assert_true(plan_packed(machine, XRUN_BF16, 1, 4096).shared_bytes < HALF);
    assert_true(plan_packed(machine, XRUN_NVFP4, 1, 4096).shared_bytes >= HALF);
    machine.shares_gpu = true;
    assert_true(plan_packed(machine, XRUN_BF16, 1, 4096).shared_bytes >= HALF);
}

static void a_sum_is_staged_where_couriers_would_hold_up_the_product(void **state)
{
    (void)state;
    xr_machine machine = hopper;
    machine.ranks = 8;
    assert_true(plan_packed(machine, XRUN_BF16, 2048, 3584).sums.sums_over_ranks);
    machine.blocks = 16;
    assert_true(plan_packed(machine, XRUN_BF16, 1, 1024).sums.sums_over_ranks);
    assert_false(plan_packed(machine, XRUN_BF16, 128, 1024).sums.sums_over_ranks);
}

static const char *chosen(const xr_machine *machine, int format, uint64_t m)
{
    xr_gemm_config configs[XR_GEMM_CONFIGS_MAX];
    xr_gemm_op op = {
        .m = m, .n = 8192, .k = 14336, .a.format = format, .b.format = format, .output = XRUN_BF16};
    int count = xr_plan_configs(machine, xr_gemm_class_of(&op), configs);
    return configs[xr_plan_choose(machine, &op, configs, count)].name;
}

static void each_gpu_gets_its_own_kernels(void **state)
{
    (void)state;
    assert_string_equal(chosen(&hopper, XRUN_NVFP4, 1), "mma_64x8");
    assert_string_equal(chosen(&hopper, XRUN_NVFP4, 16), "mma_64x16");
    assert_string_equal(chosen(&hopper, XRUN_NVFP4, 64), "wgmma_128x64");
    assert_string_equal(chosen(&hopper, XRUN_NVFP4, 32), "wgmma_128x32");
    assert_string_equal(chosen(&hopper, XRUN_NVFP4, 128), "wgmma_128x128");
    assert_string_equal(chosen(&hopper, XRUN_NVFP4, 2048), "wgmma_256x128");
    assert_string_equal(chosen(&hopper, XRUN_E4M3, 2048), "wgmma_256x128");
    assert_string_equal(chosen(&hopper, XRUN_BF16, 2048), "wgmma_128x128");
    assert_string_equal(chosen(&ada, XRUN_NVFP4, 2048), "mma_128x32");
    assert_string_equal(chosen(&ada, XRUN_BF16, 2048), "cublaslt_chunked");
    assert_string_equal(chosen(&blackwell, XRUN_NVFP4, 16), "mma_64x16");
    assert_string_equal(chosen(&blackwell, XRUN_NVFP4, 2048), "cublaslt_chunked");
}

static void invariant_plans_add_in_one_order(void **state)
{
    (void)state;
    xr_gemm_config configs[XR_GEMM_CONFIGS_MAX];
    xr_gemm_op op = {
        .n = 1024, .k = 14336, .a.format = XRUN_BF16, .b.format = XR_PACKED, .batch_invariant = true};
    int count = xr_plan_configs(&hopper, xr_gemm_class_of(&op), configs);
    for (op.m = 1; op.m <= 4096; op.m *= 2) {
        const xr_gemm_config *config = &configs[xr_plan_choose(&hopper, &op, configs, count)];
        assert_int_equal(config->shape.layers, 1);
        assert_false(xr_uses_mma_sync(config->shape));
        assert_int_equal(xr_plan_cut(&hopper, &op, config).split_blocks, 0);
    }
    op.b.format = XRUN_BF16;
    assert_int_equal(xr_plan_configs(&ada, xr_gemm_class_of(&op), configs), 1);
}

static void cublaslt_is_preferred_only_on_a_gpu_of_ones_own(void **state)
{
    (void)state;
    xr_machine machine = hopper;
    xr_gemm_op op = {.m = 64, .n = 8192, .k = 4096, .a.format = XRUN_BF16, .b.format = XRUN_BF16};
    assert_true(xr_plan_prefers_blas_alone(&machine, &op));
    machine.shares_gpu = true;
    assert_false(xr_plan_prefers_blas_alone(&machine, &op));
}

static void sums_stay_within_the_control_area(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        xr_machine machine = random_team(hopper);
        uint64_t bytes = 2 * (uint64_t)(1 + below(below(2) ? 4096 : XR_MAILBOX_BYTES / 2));
        xr_reduce_plan mailbox = xr_plan_mailbox(&machine, bytes);
        assert_in_range(mailbox.blocks, 1, machine.blocks);
        assert_int_equal(mailbox.blocks, xr_divide_up(bytes, (uint64_t)mailbox.packets * XR_PACKET_BYTES));
        xr_reduce_plan exchange = xr_plan_exchange(&machine, 64 * bytes);
        assert_in_range(exchange.blocks, 1, xr_min(machine.blocks, XR_EXCHANGE_BLOCKS));
        assert_in_range(exchange.packets, 1, XR_EXCHANGE_PACKETS);
    }
    for (int ranks = 2; ranks <= XR_TEAM_SIZE_MAX; ranks++)
        assert_in_range(xr_kernels_control_bytes(ranks),
                        sizeof(xr_control) + 2 * (uint64_t)(ranks + 1) * XR_MAILBOX_BYTES, 40 * XR_MIB);
}

static void waiting_ranks_leave_a_late_one_room_for_a_split_tile(void **state)
{
    (void)state;
    for (uint32_t ranks = 2; ranks <= XR_TEAM_SIZE_MAX; ranks++) {
        xr_machine machine = {.ranks = ranks, .blocks = hopper.blocks / ranks, .shares_gpu = true};
        assert_true(ranks > 4 || xr_plan_mailbox(&machine, 1024).release_early);
        uint64_t needed = xr_min(machine.blocks, XR_TILE_BLOCKS_MAX + 1);
        for (uint64_t bytes = 1024; bytes <= XR_MAILBOX_BYTES; bytes += 1024) {
            xr_reduce_plan plan = xr_plan_mailbox(&machine, bytes);
            uint32_t held_by_each = plan.blocks + (plan.release_early ? machine.blocks : 0);
            assert_in_range((ranks - 1) * held_by_each, 1, hopper.blocks - needed);
        }
    }
}

static uint64_t scale_offset(xrun_scale_layout layout, uint32_t row, uint32_t column)
{
    xr_scale_strides strides = xr_scale_strides_of(layout, 8 * XR_SCALE_BLOCK);
    return xr_scale_row_offset(strides, row) + (uint64_t)(column / 4) * strides.per_piece + column % 4;
}

static void scale_strides_describe_both_layouts(void **state)
{
    (void)state;
    assert_int_equal(scale_offset(XRUN_SCALES_LINEAR, 161, 6), 161 * 8 + 6);
    assert_int_equal(scale_offset(XRUN_SCALES_SWIZZLED, 1, 0), 16);
    assert_int_equal(scale_offset(XRUN_SCALES_SWIZZLED, 32, 0), 4);
    assert_int_equal(scale_offset(XRUN_SCALES_SWIZZLED, 0, 4), 512);
    assert_int_equal(scale_offset(XRUN_SCALES_SWIZZLED, 128, 0), 1024);
    assert_int_equal(scale_offset(XRUN_SCALES_SWIZZLED, 161, 6), 1558);
}

static float half_of_pair(uint32_t pair, int half)
{
    return xr_bf16_to_f32(pair >> 16 * half & 0xFFFF);
}

/* Decodes as the kernel does: a bf16 of the code's bits, times a bf16 of the scale's. */
static void check_packed_lane(const xr_packed_unit *unit, uint32_t lane,
                              xr_plain_block blocks[][XR_UNIT_BLOCKS])
{
    for (int value = 0; value < XR_UNIT_BLOCKS * 8; value++) {
        int block = value / 8;
        int which = value / 2 % 4;
        uint32_t scales = xr_packed_scales(unit->scales[lane / 4][block / 2], block) & XR_PACKED_SCALE_BITS;
        double got = (double)half_of_pair(xr_packed_pair(unit->codes[lane][block], which), value % 2) *
                     half_of_pair(scales | 0x70007000, which % 2) * (1 << XR_PACKED_SHIFT);
        xr_plain_block plain = blocks[lane / 4 + (which % 2 == 0 ? 0 : 8)][block];
        int column = 2 * ((int)lane % 4) + which / 2 * 8 + value % 2;
        double want = xr_nvfp4_decode((const uint8_t *)&plain.codes, column, xr_nvfp4_scale(plain.scale));
        assert_true(got == want || (isnan(got) && isnan(want)));
    }
}

static void packing_keeps_every_code_and_scale(void **state)
{
    (void)state;
    for (uint32_t round = 0; round < 64; round++) {
        xr_plain_block blocks[XR_UNIT_ROWS][XR_UNIT_BLOCKS];
        for (uint32_t i = 0; i < XR_UNIT_ROWS * XR_UNIT_BLOCKS; i++) {
            uint64_t codes = 0;
            for (int byte = 0; byte < XR_NVFP4_BLOCK_BYTES; byte++)
                codes = codes << 8 | below(256);
            blocks[i / XR_UNIT_BLOCKS][i % XR_UNIT_BLOCKS] = (xr_plain_block){codes, (67 * round + i) % 256};
        }
        xr_packed_unit unit;
        for (uint32_t lane = 0; lane < 32; lane++)
            xr_pack_lane(&unit, lane, blocks[lane / 4], blocks[lane / 4 + 8]);
        for (uint32_t lane = 0; lane < 32; lane++)
            check_packed_lane(&unit, lane, blocks);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mma_tiles_cover_the_result_and_fit_the_gpu),
        cmocka_unit_test(wgmma_tiles_take_every_step_once),
        cmocka_unit_test(only_a_series_of_equal_launches_shares_an_sm),
        cmocka_unit_test(a_sum_is_staged_where_couriers_would_hold_up_the_product),
        cmocka_unit_test(each_gpu_gets_its_own_kernels),
        cmocka_unit_test(invariant_plans_add_in_one_order),
        cmocka_unit_test(cublaslt_is_preferred_only_on_a_gpu_of_ones_own),
        cmocka_unit_test(sums_stay_within_the_control_area),
        cmocka_unit_test(waiting_ranks_leave_a_late_one_room_for_a_split_tile),
        cmocka_unit_test(scale_strides_describe_both_layouts),
        cmocka_unit_test(packing_keeps_every_code_and_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
