"""The C functions that generated code calls. Each comes after the ones that it uses.

They are C99, shaped so that a compiler turns their inner loops into vector instructions.
"""

#: A dense layer's weights are stored in panels of this many outputs: [panel][input][output].
PANEL = 16

KERNELS = {
    "relu": """\
static inline float relu(float x) { return x < 0 ? 0 : x; } /* NaN stays NaN */
""",
    "to_integer": """\
/* C leaves the cast undefined for NaN and for numbers out of range. */
static inline int64_t to_integer(double x) { return fabs(x) < 9e18 ? (int64_t)x : INT64_MIN; }
""",
    "exp_minus_one": """\
/* e^x - 1 for x up to 87, in a form that vectorises: e^x = 2^n * e^rest, with a small rest. */
static inline float exp_minus_one(float x)
{
    const float above = x > -87.0f ? x : -87.0f, limited = above < 87.0f ? above : 87.0f;
    const int32_t exponent = (int32_t)(limited * 1.44269504f + 127.5f), bits = exponent << 23;
    const float n = (float)(exponent - 127);
    /* ln 2 in two parts, the first so short that its product with n is exact. */
    const float rest = limited - n * 0.693359375f + n * 2.12194440e-4f;
    float power, series = 1.0f / 5040;
    memcpy(&power, &bits, sizeof power);
    series = series * rest + 1.0f / 720;
    series = series * rest + 1.0f / 120;
    series = series * rest + 1.0f / 24;
    series = series * rest + 1.0f / 6;
    series = series * rest + 1.0f / 2;
    series = series * rest * rest + rest;
    return isnan(x) ? x : power * series + (power - 1);
}
""",
    "fast_tanh": """\
static inline float fast_tanh(float x)
{
    const float grown = exp_minus_one(2 * x);
    return grown / (grown + 2);
}
""",
    "sigmoid": """\
static inline float sigmoid(float x) { return x < -87.0f ? 0 : 1 / (exp_minus_one(-x) + 2); }
""",
    "dense": f"""\
#define PANEL {PANEL}
"""
    + """\
/* Several floats that one instruction works on, where the compiler has such a type. */
#if defined(__GNUC__) && defined(__AVX512F__)
typedef float vector __attribute__((vector_size(64), aligned(4), may_alias));
#elif defined(__GNUC__) && defined(__AVX__)
typedef float vector __attribute__((vector_size(32), aligned(4), may_alias));
#elif defined(__GNUC__) && (defined(__SSE__) || defined(__ARM_NEON))
typedef float vector __attribute__((vector_size(16), aligned(4), may_alias));
#else
typedef float vector;
#endif
#define VECTORS (PANEL / (int)(sizeof(vector) / sizeof(float))) /* in a panel */

/* Defines a function that computes ROWS rows by PANELS panels of a dense layer, from output
   `first` on. The sizes are constants so that all the sums stay in registers. The weights are read
   as volatile so that each is loaded once: GCC would load it again for every row. */
#define DEFINE_TILE(NAME, ROWS, PANELS)                                                       \\
    static void NAME(int inputs, int outputs, int first, const float *weights,                \\
                     const float *bias, const float *x, float *y)                             \\
    {                                                                                         \\
        const int left = outputs - first;                                                     \\
        const volatile vector *w = (const vector *)(weights + first * inputs);                \\
        vector sum[ROWS][PANELS * VECTORS];                                                   \\
        float result[ROWS][PANELS * PANEL];                                                   \\
        for (int r = 0; r < ROWS; r++)                                                        \\
            for (int v = 0; v < PANELS * VECTORS; v++)                                        \\
                sum[r][v] = ((const vector *)(bias + first))[v];                              \\
        for (int k = 0; k < inputs; k++, w += VECTORS)                                        \\
            for (int p = 0; p < PANELS; p++)                                                  \\
                for (int v = 0; v < VECTORS; v++) {                                           \\
                    const vector weight = w[p * inputs * VECTORS + v];                        \\
                    for (int r = 0; r < ROWS; r++)                                            \\
                        sum[r][p * VECTORS + v] += x[r * inputs + k] * weight;                \\
                }                                                                             \\
        for (int r = 0; r < ROWS; r++)                                                        \\
            for (int v = 0; v < PANELS * VECTORS; v++) ((vector *)result[r])[v] = sum[r][v];  \\
        for (int r = 0; r < ROWS; r++, y += outputs) {                                        \\
            if (left >= PANELS * PANEL) memcpy(y + first, result[r], sizeof result[r]);       \\
            else memcpy(y + first, result[r], (size_t)left * sizeof(float));                  \\
        }                                                                                     \\
    }
DEFINE_TILE(four_rows_four_panels, 4, 4)
DEFINE_TILE(four_rows_one_panel, 4, 1)
DEFINE_TILE(two_rows_two_panels, 2, 2)
DEFINE_TILE(one_row_four_panels, 1, 4)
DEFINE_TILE(one_row_one_panel, 1, 1)

/* y = x * weights + bias. The weights are [panel][input][PANEL outputs], padded with zeros. */
static void dense(int rows, int inputs, int outputs, const float *weights, const float *bias,
                  const float *x, float *y)
{
#define TILE(f, r) f(inputs, outputs, first, weights, bias, x + (r) * inputs, y + (r) * outputs)
    int first = 0, row = rows - rows % 4;
    /* The registers hold the largest tile only where one vector is a whole panel. */
    for (; VECTORS == 1 && outputs - first > 3 * PANEL; first += 4 * PANEL)
        for (int r = 0; r < row; r += 4) TILE(four_rows_four_panels, r);
    for (; first < outputs; first += PANEL)
        for (int r = 0; r < row; r += 4) TILE(four_rows_one_panel, r);
    if (rows - row >= 2) {
        for (first = 0; outputs - first > PANEL; first += 2 * PANEL) TILE(two_rows_two_panels, row);
        if (first < outputs) TILE(one_row_one_panel, row), TILE(one_row_one_panel, row + 1);
        row += 2;
    }
    if (row < rows) {
        for (first = 0; outputs - first > 3 * PANEL; first += 4 * PANEL)
            TILE(one_row_four_panels, row);
        for (; first < outputs; first += PANEL) TILE(one_row_one_panel, row);
    }
}
""",
    "narrow_dense": """\
/* y = x * weights + bias, for too few outputs to fill a vector. The weights are [output][input]. */
static void narrow_dense(int rows, int inputs, int outputs, const float *weights,
                         const float *bias, const float *x, float *y)
{
    for (int r = 0; r < rows; r++, x += inputs)
        for (int o = 0; o < outputs; o++) {
            const float *w = weights + o * inputs;
            float sum = bias[o], partial[32] = {0};
            int k = 0;
            for (; k + 32 <= inputs; k += 32)
                for (int j = 0; j < 32; j++) partial[j] += x[k + j] * w[k + j];
            for (; k < inputs; k++) sum += x[k] * w[k];
            for (int j = 0; j < 8; j++)
                sum += (partial[j] + partial[j + 8]) + (partial[j + 16] + partial[j + 24]);
            y[r * outputs + o] = sum;
        }
}
""",
}
