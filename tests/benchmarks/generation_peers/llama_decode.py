"""Usage: llama_decode.py MODEL.gguf THREADS NEW PROMPTS. Prints the best of five greedy runs."""

import json
import sys
import time

import llama_cpp as llama
import numpy as np

threads, new, prompts = map(json.loads, sys.argv[2:])
llama.llama_backend_init()
model = llama.llama_model_load_from_file(sys.argv[1].encode(), llama.llama_model_default_params())
vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
settings = llama.llama_context_default_params()
settings.n_threads = settings.n_threads_batch = threads
settings.n_seq_max, settings.n_ctx = len(prompts), 256 * len(prompts)
context = llama.llama_init_from_model(model, settings)
batch = llama.llama_batch_init(sum(map(len, prompts)), 0, 1)


def step(rows, start):
    """Append each row's tokens, and return each row's likeliest next one."""
    entries = [(row, n, token) for row, ids in enumerate(rows) for n, token in enumerate(ids)]
    batch.n_tokens = len(entries)
    for place, (row, n, token) in enumerate(entries):
        batch.token[place], batch.pos[place] = token, start + n
        batch.n_seq_id[place], batch.seq_id[place][0] = 1, row
        batch.logits[place] = n == len(rows[row]) - 1
    assert llama.llama_decode(context, batch) == 0
    logits = np.ctypeslib.as_array(llama.llama_get_logits(context), (len(rows), vocabulary))
    return logits.argmax(-1, keepdims=True).tolist()


times = []
for _ in range(5):
    llama.llama_memory_clear(llama.llama_get_memory(context), True)
    began, answers = time.perf_counter(), [step(prompts, 0)]
    for made in range(new - 1):
        answers.append(step(answers[-1], len(prompts[0]) + made))
    times.append(time.perf_counter() - began)
print(min(times))
