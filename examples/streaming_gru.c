/* A streaming GRU, written as a library for audio would be: it keeps its state between blocks.
 * streaming_gru.py builds it, and makes a kernel of it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The weights stay the caller's. Each of their rows has the gates reset, update and cell. */
typedef struct {
    int inputs, units, reset_after;
    const float *w_x, *w_h, *b, *b_h;
    float h[]; /* the state, and then room for one frame's work */
} Gru;

Gru *gru_open(int inputs, int units, int reset_after, const float *w_x, const float *w_h,
              const float *b, const float *b_h, const float *h0) {
    Gru *gru = malloc(sizeof *gru + 4 * sizeof(float) * units);
    if (!gru) return NULL;
    *gru = (Gru){inputs, units, reset_after, w_x, w_h, b, b_h};
    memcpy(gru->h, h0, sizeof(float) * units);
    return gru;
}

void gru_close(Gru *gru) { free(gru); }

static float sigmoid(float z) { return 1 / (1 + expf(-z)); }

/* One column of v·w + bias. */
static float affine(const float *v, int size, const float *w, int width, const float *bias, int at) {
    float sum = 0;
    for (int i = 0; i < size; i++) sum += v[i] * w[i * width + at];
    return sum + bias[at];
}

static void step(Gru *gru, const float *x, float *y) {
    int n = gru->units;
    float *h = gru->h, *gates = h + n, *r = gates, *u = r + n, *reset = u + n;
    for (int j = 0; j < 2 * n; j++)
        gates[j] = sigmoid(affine(x, gru->inputs, gru->w_x, 3 * n, gru->b, j) +
                           affine(h, n, gru->w_h, 3 * n, gru->b_h, j));
    for (int j = 0; j < n; j++) reset[j] = gru->reset_after ? h[j] : r[j] * h[j];
    for (int j = 0; j < n; j++) {
        float from_x = affine(x, gru->inputs, gru->w_x, 3 * n, gru->b, 2 * n + j);
        float from_h = affine(reset, n, gru->w_h, 3 * n, gru->b_h, 2 * n + j);
        float candidate = tanhf(from_x + (gru->reset_after ? r[j] * from_h : from_h));
        y[j] = u[j] * h[j] + (1 - u[j]) * candidate;
    }
    memcpy(h, y, sizeof(float) * n);
}

/* x has `inputs` values for each frame, and y gets `units`. */
void gru_process(Gru *gru, const float *x, float *y, int frames) {
    for (int t = 0; t < frames; t++) step(gru, x + t * gru->inputs, y + t * gru->units);
}
