/* The scalar code in numeric/, against the formats' definitions. */
#include "support/unit.h"

#include "base/status.h"
#include "numeric/comparison.h"
#include "numeric/nvfp4.h"
#include "numeric/random.h"

#include <float.h>

typedef struct {
    xrun_dtype dtype;
    int exponent_bits;
    int mantissa_bits;
    unsigned largest; /* finite code */
    bool saturates;
    bool has_infinity;
} format;

static const format formats[] = {
    {XRUN_F16, 5, 10, 0x7BFF, false, true},
    {XRUN_BF16, 8, 7, 0x7F7F, false, true},
    {XRUN_E4M3, 4, 3, 0x7E, true, false},
    {XRUN_E5M2, 5, 2, 0x7B, true, true},
};

static unsigned sign_bit(const format *f)
{
    return 1U << (f->exponent_bits + f->mantissa_bits);
}

/* The textbook value of a code without its sign, as if the format had no special values. */
static double value_of(const format *f, unsigned code)
{
    int bias = (1 << (f->exponent_bits - 1)) - 1;
    int exponent = (int)(code >> f->mantissa_bits);
    double fraction = ldexp(code & ((1U << f->mantissa_bits) - 1), -f->mantissa_bits);
    return exponent == 0 ? ldexp(fraction, 1 - bias) : ldexp(1 + fraction, exponent - bias);
}

static unsigned encode(const format *f, double value)
{
    uint16_t wide = 0;
    uint8_t narrow = 0;
    assert_ok(xrun_encode(f->dtype, &value, sign_bit(f) > 0x80 ? (void *)&wide : &narrow, 1));
    return wide | narrow;
}

static double decode(const format *f, unsigned code)
{
    uint16_t wide = (uint16_t)code;
    uint8_t narrow = (uint8_t)code;
    double value = 0;
    assert_ok(xrun_decode(f->dtype, sign_bit(f) > 0x80 ? (void *)&wide : &narrow, &value, 1));
    return value;
}

static void every_code_decodes_to_its_value(void **state)
{
    for (const format *f = formats; f < formats + XR_COUNT_OF(formats); f++) {
        for (unsigned code = 0; code < sign_bit(f); code++) {
            double positive = decode(f, code);
            double negative = decode(f, code | sign_bit(f));
            if (code > f->largest + f->has_infinity) {
                assert_true(isnan(positive) && isnan(negative));
                continue;
            }
            assert_true(positive == (code <= f->largest ? value_of(f, code) : INFINITY));
            assert_true(negative == -positive && signbit(negative) && !signbit(positive));
        }
    }
}

static void assert_encodes(const format *f, double value, unsigned code)
{
    unsigned expected = f->saturates && code > f->largest ? f->largest : code;
    assert_int_equal(encode(f, value), expected);
    assert_int_equal(encode(f, -value), expected | sign_bit(f));
}

/* A double's neighbours of a tie vanish in f32, so they also catch rounding twice. */
static void every_boundary_rounds_to_nearest_even(void **state)
{
    for (const format *f = formats; f < formats + XR_COUNT_OF(formats); f++) {
        for (unsigned code = 0; code <= f->largest; code++) {
            double tie = (value_of(f, code) + value_of(f, code + 1)) / 2;
            assert_encodes(f, value_of(f, code), code);
            assert_encodes(f, tie, code + code % 2);
            assert_encodes(f, nextafter(tie, 0), code);
            assert_encodes(f, nextafterf((float)tie, 0), code);
            assert_encodes(f, nextafter(tie, INFINITY), code + 1);
            assert_encodes(f, nextafterf((float)tie, INFINITY), code + 1);
        }
    }
}

static void extremes_overflow_or_saturate(void **state)
{
    for (const format *f = formats; f < formats + XR_COUNT_OF(formats); f++) {
        assert_encodes(f, FLT_MAX, f->largest + 1);
        assert_encodes(f, DBL_MAX, f->largest + 1);
        assert_encodes(f, DBL_TRUE_MIN, 0);
        assert_int_equal(encode(f, INFINITY), f->largest + f->has_infinity);
        assert_true(isnan(decode(f, encode(f, NAN))));
        assert_true(isnan(decode(f, encode(f, -NAN))));
    }
    /* A payload in the dropped bits alone must not turn a NaN into infinity. */
    assert_true(isnan(xr_bf16_to_f32(xr_f32_to_bf16(xr_f32_from_bits(0x7F800001)))));
    assert_true(isnan(xr_f16_to_f32(xr_f32_to_f16(xr_f32_from_bits(0xFF800001)))));
}

static void e2m1_has_its_eight_values_and_ties_to_even(void **state)
{
    const float values[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    for (unsigned code = 0; code < 8; code++) {
        assert_true(xr_e2m1_to_f32(code) == values[code] && xr_e2m1_to_f32(code + 8) == -values[code]);
        assert_int_equal(xr_f32_to_e2m1(-values[code]), code + 8);
    }
    for (unsigned code = 0; code < 7; code++) {
        float tie = (values[code] + values[code + 1]) / 2;
        assert_int_equal(xr_f32_to_e2m1(tie), code + code % 2);
        assert_int_equal(xr_f32_to_e2m1(nextafterf(tie, 0)), code);
        assert_int_equal(xr_f32_to_e2m1(nextafterf(tie, 9)), code + 1);
    }
    assert_int_equal(xr_f32_to_e2m1(7), 7);
    assert_int_equal(xr_f32_to_e2m1(-INFINITY), 15);
    assert_int_equal(xr_f32_to_e2m1(NAN), 0);
}

static void encoding_refuses_what_an_integer_cannot_hold(void **state)
{
    int8_t bytes[3] = {0};
    assert_ok(xrun_encode(XRUN_I8, (double[]){-128.4, 2.5, 3.5}, bytes, 3));
    assert_memory_equal(bytes, ((int8_t[]){-128, 2, 4}), 3);
    assert_fails(xrun_encode(XRUN_I8, (double[]){1, 127.5}, bytes, 2), XRUN_ERROR_ARGUMENT,
                 "127.5 does not fit i8");
    assert_int_equal(bytes[0], -128);

    uint64_t word = 0;
    assert_fails(xrun_encode(XRUN_U64, (double[]){-1}, &word, 1), XRUN_ERROR_ARGUMENT, "does not fit u64");
    assert_fails(xrun_encode(XRUN_I64, (double[]){NAN}, &word, 1), XRUN_ERROR_ARGUMENT, "does not fit i64");
    assert_ok(xrun_encode(XRUN_U64, (double[]){(double)UINT64_MAX}, &word, 1));
    assert_int_equal(word, UINT64_MAX);
    assert_fails(xrun_encode(99, (double[]){1}, &word, 1), XRUN_ERROR_ARGUMENT, "not a dtype");
    assert_fails(xrun_decode(XRUN_F32, NULL, (double[]){0}, 1), XRUN_ERROR_ARGUMENT, "NULL");
}

static void wide_integers_convert_with_one_rounding(void **state)
{
    /* Just above a tie of f32, by less than a double resolves. */
    int64_t above_tie = -((INT64_C(1) << 60) + (INT64_C(1) << 36) + 1);
    float rounded = 0;
    xr_convert_element(XRUN_F32, &rounded, XRUN_I64, &above_tie, 0);
    assert_true(rounded == -(0x1p60F + 0x1p37F));

    uint64_t as_unsigned = 1;
    xr_convert_element(XRUN_U64, &as_unsigned, XRUN_I64, &above_tie, 0);
    assert_int_equal(as_unsigned, 0);
    int64_t as_signed = 0;
    xr_convert_element(XRUN_I64, &as_signed, XRUN_U64, (uint64_t[]){INT64_MAX - 1}, 0);
    assert_int_equal(as_signed, INT64_MAX - 1);
    xr_convert_element(XRUN_I64, &as_signed, XRUN_U64, (uint64_t[]){UINT64_MAX}, 0);
    assert_int_equal(as_signed, INT64_MAX);
    int32_t narrow = 0;
    xr_convert_element(XRUN_I32, &narrow, XRUN_I64, &above_tie, 0);
    assert_int_equal(narrow, INT32_MIN);
}

static void random_bits_are_splitmix64(void **state)
{
    assert_int_equal(xr_random_bits(0, 0), UINT64_C(0xE220A8397B1DCDAF));
    assert_int_equal(xr_random_bits(0, 1), UINT64_C(0x6E789E6AA1B965F4));
    assert_int_equal(xr_random_bits(0, 2), UINT64_C(0x06C45D188009454F));
}

static void the_swizzle_has_its_check_values(void **state)
{
    const uint64_t cases[][3] = {{0, 0, 0},   {1, 0, 16},     {32, 0, 4},
                                 {0, 4, 512}, {128, 0, 1024}, {161, 6, 1558}};
    for (size_t i = 0; i < XR_COUNT_OF(cases); i++)
        assert_int_equal(xr_scale_offset(XRUN_SCALES_SWIZZLED, 8, cases[i][0], cases[i][1]), cases[i][2]);
    assert_int_equal(xr_scale_offset(XRUN_SCALES_SWIZZLED, 4096, UINT64_C(1) << 24, 0), UINT64_C(1) << 36);
    assert_int_equal(xrun_nvfp4_scale_bytes(1, 16, XRUN_SCALES_SWIZZLED), 512);
    assert_int_equal(xrun_nvfp4_scale_bytes(129, 80, XRUN_SCALES_SWIZZLED), 256 * 8);
    assert_int_equal(xrun_nvfp4_scale_bytes(129, 80, XRUN_SCALES_LINEAR), 129 * 5);
    assert_int_equal(xrun_nvfp4_scale_bytes(UINT64_C(1) << 40, UINT64_C(1) << 40, XRUN_SCALES_LINEAR), 0);
}

static void the_swizzle_fills_its_padded_size_once(void **state)
{
    enum { ROWS = 256, COLUMNS = 12 };
    bool taken[ROWS * COLUMNS] = {0};
    for (uint64_t i = 0; i < XR_COUNT_OF(taken); i++) {
        uint64_t offset = xr_scale_offset(XRUN_SCALES_SWIZZLED, COLUMNS - 3, i / COLUMNS, i % COLUMNS);
        assert_in_range(offset, 0, XR_COUNT_OF(taken) - 1);
        assert_false(taken[offset]);
        taken[offset] = true;
    }
}

static void every_code_and_scale_survives_quantising(void **state)
{
    const uint8_t codes[XR_NVFP4_BLOCK_BYTES] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
    for (unsigned scale = 1; scale < 0x7F; scale++) {
        float values[XR_NVFP4_BLOCK];
        for (int i = 0; i < XR_NVFP4_BLOCK; i++) {
            values[i] = xr_nvfp4_decode(codes, i, xr_nvfp4_scale(scale | 0x80));
            assert_true(values[i] == xr_e2m1_to_f32(i) * value_of(&formats[2], scale));
            assert_true(xr_bf16_to_f32(xr_f32_to_bf16(values[i])) == values[i]);
            values[i] *= 0.3F;
        }
        uint8_t again[XR_NVFP4_BLOCK_BYTES];
        assert_int_equal(xr_nvfp4_quantize_block(again, values, 0.3F), scale);
        assert_memory_equal(again, codes, sizeof codes);
    }
}

static void blocks_out_of_range_stay_meaningful(void **state)
{
    uint8_t codes[XR_NVFP4_BLOCK_BYTES];
    float values[XR_NVFP4_BLOCK] = {1e-5F};
    assert_int_equal(xr_nvfp4_quantize_block(codes, values, 1), 0);
    assert_int_equal(codes[0], 0);
    values[1] = -INFINITY;
    assert_int_equal(xr_nvfp4_quantize_block(codes, values, 1), 0x7E);
    assert_int_equal(codes[0], 0xF0);
    values[2] = NAN;
    assert_int_equal(xr_nvfp4_quantize_block(codes, values, 1), 0x7F);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_code_decodes_to_its_value),
        cmocka_unit_test(every_boundary_rounds_to_nearest_even),
        cmocka_unit_test(extremes_overflow_or_saturate),
        cmocka_unit_test(e2m1_has_its_eight_values_and_ties_to_even),
        cmocka_unit_test(encoding_refuses_what_an_integer_cannot_hold),
        cmocka_unit_test(wide_integers_convert_with_one_rounding),
        cmocka_unit_test(random_bits_are_splitmix64),
        cmocka_unit_test(the_swizzle_has_its_check_values),
        cmocka_unit_test(the_swizzle_fills_its_padded_size_once),
        cmocka_unit_test(every_code_and_scale_survives_quantising),
        cmocka_unit_test(blocks_out_of_range_stay_meaningful),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
