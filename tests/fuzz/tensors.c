/* The headers of .npy and .safetensors files. The first byte picks the graph's type, and which of the two it is. */
#include "cli/tensors/tensors.h"
#include "fuzz.h"

#include <string.h>

void fuzz_tensors(const uint8_t *bytes, size_t length) {
  if (!length) return;
  cli_call cli = {.context = df_context_new(NULL)};
  cli_tensor tensor = {.name = "x", .dtype = (df_dtype)(1 + bytes[0] / 2 % DF_F64)};
  char *file = cli_allocate(&cli, length, 1); /* with a 0 after it, as cli_read_file leaves */
  memcpy(file, bytes + 1, length - 1);
  if (bytes[0] % 2)
    cli_parse_safetensors(&cli, file, length - 1, (cli_tensors){1, &tensor});
  else
    cli_parse_npy(&cli, file, length - 1, &tensor);
  if (!cli_failed(&cli) && tensor.data && tensor.count) cli_element_text(&cli, &tensor, tensor.count - 1);
  cli_finish(&cli, CLI_YES);
}
