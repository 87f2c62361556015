/* The GEMM's inner loop: a tile of dot products, each summed in its own vector register. */
#include "backends/host/compute/vector/lanes.h"
#include "backends/host/compute/vector/loops.h"

/* Half of the registers hold sums, which leaves room for the operands. */
enum { TILE_ROWS = REGISTERS / 2 / XR_PANEL_ROWS };

XR_SCALAR void multiply_tile(float *sums, const xr_panels *panels, size_t first_row, size_t rows)
{
    const float *a = panels->a + first_row * panels->pitch;
    floats tile[TILE_ROWS][XR_PANEL_ROWS] = {0};
    for (size_t k = 0; k < panels->depth; k += LANES) {
        for (size_t row = 0; row < rows; row++) {
            floats left = load_f32(a + row * panels->pitch + k);
            for (size_t column = 0; column < XR_PANEL_ROWS; column++) {
                floats right = load_f32(panels->b + column * panels->pitch + k);
                tile[row][column] = multiply_add(left, right, tile[row][column]);
            }
        }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < rows * XR_PANEL_ROWS; i++)
        sums[first_row * XR_PANEL_ROWS + i] += add_lanes(tile[i / XR_PANEL_ROWS][i % XR_PANEL_ROWS]);
}

void XR_OF_ISA(multiply)(float *sums, const xr_panels *panels)
{
    size_t row = 0;
    for (; row + TILE_ROWS <= panels->a_rows; row += TILE_ROWS)
        multiply_tile(sums, panels, row, TILE_ROWS);
    for (; row < panels->a_rows; row++)
        multiply_tile(sums, panels, row, 1);
}
