/* The product of two small matrices, summed in fp32. Include vectors.h first.
 *
 * With pairs, each float's place in both factors holds two bf16 values that follow each other in
 * the sum. A processor with bf16 dot products multiplies those at twice the rate of fp32.
 */
#define ROWS (LANES == 16 ? 8 : 6) /* of a product's block in registers */
#define PANEL 16 /* a product's right factor is stored in whole panels of this many columns */

/* A matrix small enough for the cache. In a right factor, `across` is the stride of panels. */
typedef struct {
    float *values;
    long down, across;
} Matrix;

typedef enum { SETS, ADDS, SETS_FROM_PAIRS } Mode;

/* Rounds both vectors to bf16, and puts each lane's two values in the place of one float. */
INLINE Vector paired(Vector first, Vector second) {
    const Words low = (Words)first + 0x8000, high = (Words)second + 0x8000;
    return (Vector)(low >> 16 | (high & 0xffff0000));
}

INLINE Vector add_pairs(Vector sums, const float *a, Vector b) {
    uint32_t pair;
    memcpy(&pair, a, sizeof pair);
    const Words x = (Words){0} + pair, y = (Words)b;
#ifdef HAS_BF16
    return (Vector)_mm512_dpbf16_ps((__m512)sums, (__m512bh)y, (__m512bh)x);
#else
    return sums + (Vector)(x >> 16 << 16) * (Vector)(y >> 16 << 16) + (Vector)(x << 16) * (Vector)(y << 16);
#endif
}

/* Computes a block of a product in registers. Inlining makes the last three arguments constant. */
INLINE void multiply_block(Matrix a, Matrix b, Matrix product, long depth, int rows, int vectors,
                           Mode mode) {
    Vector sums[ROWS][2];
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < vectors; v++)
            sums[r][v] = mode == ADDS ? AT(product.values + r * product.down + v * LANES) : (Vector){0};
    for (long k = 0; k < depth; k++, a.values += a.across, b.values += b.down) {
        Vector row[2];
        UNROLLED (int v = 0; v < vectors; v++)
            row[v] = AT(b.values + v * (LANES == PANEL ? b.across : LANES));
        UNROLLED (int r = 0; r < rows; r++)
            UNROLLED (int v = 0; v < vectors; v++)
                if (mode == SETS_FROM_PAIRS) sums[r][v] = add_pairs(sums[r][v], a.values + r * a.down, row[v]);
                else sums[r][v] += a.values[r * a.down] * row[v];
    }
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < vectors; v++)
            AT(product.values + r * product.down + v * LANES) = sums[r][v];
}

INLINE void multiply_rows(Matrix a, Matrix b, Matrix product, long rows, long depth, int vectors,
                          Mode mode) {
    for (int done; rows; rows -= done, a.values += done * a.down, product.values += done * product.down)
        if (rows >= ROWS && rows != ROWS + 2) multiply_block(a, b, product, depth, done = ROWS, vectors, mode);
        else if (rows >= 4) multiply_block(a, b, product, depth, done = 4, vectors, mode);
        else multiply_block(a, b, product, depth, done = 1, vectors, mode);
}

INLINE void multiply(Matrix a, Matrix b, Matrix product, long rows, long depth, long columns, Mode mode) {
    for (long x = 0; x < columns; x += 2 * LANES, product.values += 2 * LANES) {
        const Matrix own = {b.values + x / PANEL * b.across + x % PANEL, b.down, b.across};
        if (LANES == PANEL && x + LANES == columns) multiply_rows(a, own, product, rows, depth, 1, mode);
        else multiply_rows(a, own, product, rows, depth, 2, mode);
    }
}
