/* Writes llama.cpp's float32 logits for each token to standard output: llama_logits FILE TOKEN...
 */

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char** words) {
  llama_backend_init();
  struct llama_model* model = llama_model_load_from_file(words[1], llama_model_default_params());
  if (model == NULL) return 1;
  struct llama_context_params options = llama_context_default_params();
  options.n_threads = options.n_threads_batch = 1;
  options.type_k = options.type_v = GGML_TYPE_F32;
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  struct llama_context* context = llama_init_from_model(model, options);
  if (context == NULL) return 1;
  for (int word = 2; word < count; ++word) {
    llama_token token = atoi(words[word]);
    if (llama_decode(context, llama_batch_get_one(&token, 1)) != 0) return 1;
    fwrite(llama_get_logits(context), sizeof(float),
           llama_vocab_n_tokens(llama_model_get_vocab(model)), stdout);
  }
  return 0;
}
