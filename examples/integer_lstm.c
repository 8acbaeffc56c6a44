/* A fully integer LSTM, as a program for --kernel-command.
 *
 *   cc -O2 -o integer_lstm examples/integer_lstm.c -lm
 *   rnn-harness lstm --sequence-size 8 --int8 full --kernel-command ./integer_lstm
 *   rnn-harness suite --int8 full --kernel-command ./integer_lstm
 *
 * Floats only prepare the multipliers and the table. It assumes a little-endian machine, on which
 * >> keeps the sign.
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FORGET, INPUT, CELL, OUTPUT, GATES, NOT_IMPLEMENTED = 77 };

/* The arithmetic */

typedef struct { int64_t fraction; int shift; } Multiplier;

static int32_t table[1026]; /* tanh(i / 128), in Q0.16 */

static Multiplier multiplier(double factor) {
  int exponent;
  double fraction = frexp(factor, &exponent);
  if (exponent < -31) return (Multiplier){0, 1};
  return (Multiplier){llround(ldexp(fraction, 31)), 31 - exponent};
}

static int64_t shifted(int64_t value, int shift) { return (value + (1LL << (shift - 1))) >> shift; }
static int64_t rescaled(int32_t value, Multiplier m) { return shifted(value * m.fraction, m.shift); }
static int32_t clamp(int64_t v, int32_t low, int32_t high) { return v < low ? low : v > high ? high : v; }
static int32_t to_int16(int64_t value) { return clamp(value, INT16_MIN, INT16_MAX); }

/* z has `bits` fractional bits, and the result 15. */
static int32_t tanh_q15(int32_t z, int bits) {
  int32_t size = clamp(abs(z), 0, 8 << bits), at = size >> (bits - 7), rest = size - (at << (bits - 7));
  int32_t result = to_int16(shifted((table[at] << (bits - 7)) + rest * (table[at + 1] - table[at]), bits - 6));
  return z < 0 ? -result : result;
}

static int32_t sigmoid_q15(int32_t z) { return (32768 + tanh_q15(z, 13)) / 2; }

static int32_t dot(const int8_t *v, int32_t zero_point, const int8_t *column, size_t n, size_t stride) {
  int32_t sum = 0;
  for (size_t k = 0; k < n; k++) sum += (v[k] - zero_point) * column[k * stride];
  return sum;
}

/* The files */

static char *contents(const char *name) {
  FILE *file = fopen(name, "rb");
  if (!file) return NULL;
  fseek(file, 0, SEEK_END);
  size_t size = ftell(file);
  char *bytes = calloc(size + 1, 1);
  rewind(file);
  if (!bytes || fread(bytes, 1, size, file) != size) perror(name), exit(1);
  fclose(file);
  return bytes;
}

/* The data of a .npy file, which follow its header; NULL for an input that is omitted. */
static void *array(const char *name) {
  unsigned char *bytes = (unsigned char *)contents(name);
  return bytes ? bytes + 10 + (bytes[8] | bytes[9] << 8) : NULL;
}

static void save(const char *name, const void *data, size_t bytes, size_t a, size_t b, size_t c) {
  FILE *file = fopen(name, "wb");
  if (!file) perror(name), exit(1);
  fwrite("\x93NUMPY\1\0\166\0", 10, 1, file);
  int used = fprintf(file, "{'descr': '<i%zu', 'fortran_order': False, 'shape': (%zu, %zu, %zu)}", bytes, a, b, c);
  fprintf(file, "%*s\n", 117 - used, "");
  fwrite(data, bytes, a * b * c, file);
  if (fclose(file)) perror(name), exit(1);
}

static const char *layer; /* the text of layer.json */

static double number(const char *key) { return atof(strchr(strstr(layer, key), ':') + 1); }
static int has(const char *setting) { return strstr(layer, setting) != NULL; }

int main(int argc, char **argv) {
  if (argc < 2 || chdir(argv[argc - 1]) || !(layer = contents("layer.json"))) {
    fprintf(stderr, "integer_lstm: the last argument must be a folder with layer.json\n");
    return 1;
  }
  if (!has("\"int8\": \"full\"") || !has("\"coupled_gate\": null") || has("\"peepholes\": true") ||
      number("\"projection_size\"")) {
    fprintf(stderr, "integer_lstm: needs --int8 full, with no coupled gate, peepholes or projection\n");
    return NOT_IMPLEMENTED;
  }
  size_t S = number("\"sequence_size\""), B = number("\"batch_size\"");
  size_t I = number("\"input_size\""), O = number("\"output_size\"");
  int batch_first = has("\"batch_first\": true"), reverse = has("\"reverse\": true");

  const int8_t *x = array("x.npy"), *w_x = array("w_x.npy"), *w_h = array("w_h.npy"), *h0 = array("h0.npy");
  const int16_t *c0 = array("c0.npy");
  const int32_t *b = array("b.npy");
  const float *w_x_scale = array("w_x_scale.npy"), *w_h_scale = array("w_h_scale.npy");
  double x_scale = *(float *)array("x_scale.npy"), h_scale = *(float *)array("h_scale.npy");
  int32_t x_zero = *(int32_t *)array("x_zero_point.npy"), h_zero = *(int32_t *)array("h_zero_point.npy");
  int c_bits = -ilogbf(*(float *)array("c_scale.npy"));
  double clip = number("\"cell_clip\"");
  int32_t c_limit = clip ? fmin(ldexp(clip, c_bits), INT16_MAX) : INT16_MAX;

  /* A gate's block is its place in cell_order. Its sums are rescaled to Q3.12. */
  const char *names[GATES] = {"\"forget\"", "\"input\"", "\"cell\"", "\"output\""};
  const char *order = strstr(layer, "\"cell_order\"");
  size_t block[GATES] = {0};
  Multiplier from_x[GATES], from_h[GATES], to_h = multiplier(0x1p-30 / h_scale);
  for (int gate = 0; gate < GATES; gate++) {
    for (int other = 0; other < GATES; other++) block[gate] += strstr(order, names[other]) < strstr(order, names[gate]);
    from_x[gate] = multiplier(x_scale * w_x_scale[block[gate]] * 4096);
    from_h[gate] = multiplier(h_scale * w_h_scale[block[gate]] * 4096);
  }
  for (int i = 0; i < 1026; i++) table[i] = lround(65536 * tanh(i / 128.0));

  int8_t *h = malloc(S * B * O), *no_h = malloc(O);
  int16_t *c = malloc(S * B * O * sizeof *c), *no_c = calloc(O, sizeof *no_c);
  if (!h || !no_h || !c || !no_c) perror("integer_lstm"), exit(1);
  memset(no_h, h_zero, O);

  for (size_t row = 0; row < B; row++) {
    const int8_t *h_before = h0 ? h0 + row * O : no_h;
    const int16_t *c_before = c0 ? c0 + row * O : no_c;
    for (size_t turn = 0; turn < S; turn++) {
      size_t t = reverse ? S - 1 - turn : turn, at = batch_first ? row * S + t : t * B + row;
      for (size_t unit = 0; unit < O; unit++) {
        int32_t gates[GATES];
        for (int gate = 0; gate < GATES; gate++) {
          size_t column = block[gate] * O + unit;
          int32_t x_sum = dot(x + at * I, x_zero, w_x + column, I, GATES * O) + (b ? b[column] : 0);
          int32_t h_sum = dot(h_before, h_zero, w_h + column, O, GATES * O);
          int32_t z = to_int16(to_int16(rescaled(x_sum, from_x[gate])) + rescaled(h_sum, from_h[gate]));
          gates[gate] = gate == CELL ? tanh_q15(z, 12) : sigmoid_q15(z);
        }
        int64_t kept = shifted(gates[FORGET] * c_before[unit], 15);
        int32_t cell = clamp(kept + shifted(gates[INPUT] * gates[CELL], 30 - c_bits), -c_limit, c_limit);
        c[at * O + unit] = cell;
        h[at * O + unit] = clamp(rescaled(gates[OUTPUT] * tanh_q15(cell, c_bits), to_h) + h_zero, -128, 127);
      }
      h_before = h + at * O, c_before = c + at * O;
    }
  }
  save("h.npy", h, sizeof *h, batch_first ? B : S, batch_first ? S : B, O);
  save("c.npy", c, sizeof *c, batch_first ? B : S, batch_first ? S : B, O); /* optional */
  return 0;
}
