/* Products of small matrices that are in the cache already. */
#include "vectors.h"

#define PANEL 16 /* columns of the right factor that lie together; it has a whole number of them */

/* The right factor's `across` leads from one panel of its columns to the next. */
typedef struct {
    float *values;
    long down, across;
} Matrix;

/* `rows` by `vectors` of a product, in registers. The last three are constants when inlined. */
INLINE void multiply_block(Matrix a, Matrix b, Matrix product, long depth, int rows, int vectors,
                           int adds) {
    Vector sums[6][2];
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < vectors; v++)
            sums[r][v] = adds ? AT(product.values + r * product.down + v * LANES) : (Vector){0};
    for (long k = 0; k < depth; k++, a.values += a.across, b.values += b.down) {
        Vector row[2];
        UNROLLED (int v = 0; v < vectors; v++)
            row[v] = AT(b.values + v * (LANES == PANEL ? b.across : LANES));
        UNROLLED (int r = 0; r < rows; r++)
            UNROLLED (int v = 0; v < vectors; v++) sums[r][v] += a.values[r * a.down] * row[v];
    }
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < vectors; v++)
            AT(product.values + r * product.down + v * LANES) = sums[r][v];
}

INLINE void multiply_rows(Matrix a, Matrix b, Matrix product, long rows, long depth, int vectors,
                          int adds) {
    for (int done; rows; rows -= done, a.values += done * a.down, product.values += done * product.down)
        if (rows >= 6 && rows != 8) multiply_block(a, b, product, depth, done = 6, vectors, adds);
        else if (rows >= 4) multiply_block(a, b, product, depth, done = 4, vectors, adds);
        else multiply_block(a, b, product, depth, done = 1, vectors, adds);
}

INLINE void multiply(Matrix a, Matrix b, Matrix product, long rows, long depth, long columns, int adds) {
    for (long x = 0; x < columns; x += 2 * LANES, product.values += 2 * LANES) {
        const Matrix own = {b.values + x / PANEL * b.across + x % PANEL, b.down, b.across};
        if (LANES == PANEL && x + LANES == columns) multiply_rows(a, own, product, rows, depth, 1, adds);
        else multiply_rows(a, own, product, rows, depth, 2, adds);
    }
}
