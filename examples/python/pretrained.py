"""Run it twice: the second run loads nothing. `cushare ls` shows the model, until `cushare rm`."""

import cushare.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

model = cushare.torch.from_pretrained(AutoModelForCausalLM, NAME, device_map=DEVICE)
tokenizer = AutoTokenizer.from_pretrained(NAME)
prompt = tokenizer("One, two, three,", return_tensors="pt").to(DEVICE)
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=4)[0]))
