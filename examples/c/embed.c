/* Prints the embedding of some tokens, by the model that export_minilm.py writes.
 *
 *   embed minilm.fusile 101 7592 2088 102
 */
#include <fusile/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void check(fusile_status status) {
  if (status == FUSILE_OK) return;
  fprintf(stderr, "embed: %s\n", fusile_error_message());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fputs("usage: embed MODEL TOKEN...\n", stderr);
    return 2;
  }
  int64_t shape[2] = {1, argc - 2};
  int64_t ids[shape[1]], mask[shape[1]];
  for (int i = 0; i < shape[1]; ++i) {
    char* end;
    ids[i] = strtoll(argv[2 + i], &end, 10);
    mask[i] = 1;
    if (end == argv[2 + i] || *end != '\0') {
      fprintf(stderr, "embed: '%s' is not a token's number\n", argv[2 + i]);
      return 2;
    }
  }

  fusile_model* model;
  check(fusile_model_load(argv[1], NULL, &model));
  const DLTensor inputs[2] = {
      {.data = ids, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLInt, 64, 1}, .shape = shape},
      {.data = mask, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLInt, 64, 1}, .shape = shape},
  };
  DLManagedTensor* output;
  check(fusile_model_run(model, NULL, inputs, 2, &output, 1, NULL));

  const DLTensor* embedding = &output->dl_tensor;
  for (int64_t i = 0; i < embedding->shape[1]; ++i)
    printf("%.6f\n", ((const float*)embedding->data)[i * embedding->strides[1]]);

  output->deleter(output);
  fusile_model_free(model);
  return 0;
}
