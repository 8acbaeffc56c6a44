/* A forward tanh RNN in float, as a program for --kernel-command.
 *
 *   cc -O2 -o rnn examples/rnn.c -lm
 *   rnn-harness --sequence-size 8 --input-size 16 --apply-feedforward-weights \
 *       --nonlinearity-type tanh --data-type float --kernel-command ./rnn
 *
 * It assumes a little-endian machine.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_IMPLEMENTED = 77 };

static const char *folder;
static char layer[8192]; /* the text of layer.json, which has one setting on each line */

static void require(int ok, const char *what) {
  if (!ok) {
    fprintf(stderr, "rnn: cannot use %s\n", what);
    exit(1);
  }
}

static FILE *open_in_folder(const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, mode);
  require(file != NULL, path);
  return file;
}

static size_t size_of(const char *key) {
  const char *found = strstr(layer, key);
  require(found != NULL, key);
  return strtoul(strchr(found, ':') + 1, NULL, 10);
}

/* A .npy file is 8 bytes of magic and version, a 2-byte header length, the header, and the data. */
static float *load(const char *name, size_t count) {
  FILE *file = open_in_folder(name, "rb");
  unsigned char start[10];
  float *data = malloc(count * sizeof *data);
  require(data && fread(start, 1, 10, file) == 10, name);
  fseek(file, start[8] | start[9] << 8, SEEK_CUR);
  require(fread(data, sizeof *data, count, file) == count, name);
  fclose(file);
  return data;
}

static void save(const char *name, const float *data, size_t steps, size_t rows, size_t width) {
  FILE *file = open_in_folder(name, "wb");
  char header[118];
  snprintf(header, sizeof header, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu, %zu)}",
           steps, rows, width);
  fwrite("\x93NUMPY\x01\x00\x76\x00", 1, 10, file);
  fprintf(file, "%-117s\n", header); /* 0x76 bytes, so that the data is aligned */
  fwrite(data, sizeof *data, steps * rows * width, file);
  require(fclose(file) == 0, name);
}

int main(int argc, char **argv) {
  require(argc > 1, "the arguments: the last must be a folder");
  folder = argv[argc - 1];
  FILE *description = open_in_folder("layer.json", "r");
  require(fread(layer, 1, sizeof layer - 1, description) > 0, "layer.json");
  fclose(description);

  const char *supported[] = {
      "\"cell\": \"rnn\"",       "\"phase\": \"fwd\"",          "\"data_type\": \"float\"",
      "\"activation\": \"tanh\"", "\"no_input_weights\": false", "\"variable_time_steps\": []",
      "\"omit\": []",            "\"reverse\": false",          "\"bidirectional\": false",
      "\"num_layers\": 1,",      "\"packed\": false",           "\"output_all_sequence\": true",
      "\"clip\": 0.0,",          "\"recurrent_bias\": false",   "\"batch_first\": false"};
  for (size_t i = 0; i < sizeof supported / sizeof *supported; i++) {
    if (!strstr(layer, supported[i])) {
      fprintf(stderr, "rnn: needs %s\n", supported[i]);
      return NOT_IMPLEMENTED;
    }
  }

  size_t S = size_of("\"sequence_size\""), B = size_of("\"batch_size\"");
  size_t I = size_of("\"input_size\""), O = size_of("\"output_size\"");
  const float *x = load("x.npy", S * B * I), *w_x = load("w_x.npy", I * O);
  const float *w_h = load("w_h.npy", O * O), *b = load("b.npy", O), *before = load("h0.npy", B * O);
  float *h = malloc(S * B * O * sizeof *h);
  require(h != NULL, "that much memory");

  for (size_t t = 0; t < S; t++) {
    float *now = h + t * B * O;
    for (size_t row = 0; row < B; row++) {
      for (size_t unit = 0; unit < O; unit++) {
        float z = b[unit];
        for (size_t k = 0; k < I; k++) z += x[(t * B + row) * I + k] * w_x[k * O + unit];
        for (size_t k = 0; k < O; k++) z += before[row * O + k] * w_h[k * O + unit];
        now[row * O + unit] = tanhf(z);
      }
    }
    before = now;
  }
  save("h.npy", h, S, B, O);
  return 0;
}
